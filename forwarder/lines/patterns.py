"""What keeps the patterns cheap: most logs never need them, and most lines cannot match them."""

import re
from typing import Any, cast


class _Lazy:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        found = self.__dict__[name] = getattr(re.compile(self.pattern, self._flags), name)
        return found


def lazy(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Like `re.compile`, but on first use."""
    return cast(re.Pattern[str], _Lazy(pattern, flags))


def folded(text: str) -> str:
    """It holds each lower-case ASCII word that `(?i)` finds in the text, for a quick check."""
    return text.replace("İ", "i").replace("ı", "i").replace("ſ", "s").lower()
