"""The quick check that skips lines with no wanted name and no step. It decides nothing else."""

import re
from collections.abc import Sequence

from forwarder.lines.bulk import join_lines, lines_holding
from forwarder.lines.metrics import steps, tables, wrapping
from forwarder.lines.metrics.state import MetricState

_MAX_NEEDLES = 16
_SIGNS = {
    word: re.compile(f"{word}(?:({tables.HEADER_GAP})|{steps.CONTEXT_COUNT})").search
    for word in (*steps.CONTEXT_WORDS, *tables.HEADER_WORDS)
}


def needles_for(names: tuple[str, ...]) -> list[str] | None:
    """Text that any line with a wanted name holds, however JSON nests or escapes that name."""
    literals = {max(re.split(r"\[.*?\]|[^A-Za-z0-9_]", name), key=len) for name in names}
    needles = [a for a in literals if not any(b != a and b in a for b in literals)]
    return None if "" in needles or not 0 < len(needles) <= _MAX_NEEDLES else needles


def lines_to_read(needles: list[str], texts: Sequence[str], state: MetricState) -> Sequence[int]:
    if any(context.table or context.wrapped for context in state.contexts.values()):
        return range(len(texts))
    joined = join_lines(texts)
    hits = {index for needle in needles for index in lines_holding(needle, joined)}
    first_table = len(texts)
    for word, confirm in _SIGNS.items():
        for index in lines_holding(word, joined):
            if match := confirm(texts[index]):
                hits.add(index)
                if match[1] is not None:
                    first_table = min(first_table, index)
    hits.update(range(first_table, len(texts)))
    for index in list(hits):
        while wrapping.may_go_on(texts[index]) and (index := index + 1) < len(texts):
            if index in hits:
                break
            hits.add(index)
    return sorted(hits)
