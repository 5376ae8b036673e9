"""The words and numbers that stand for a severity, and the keys of a payload that hold one."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

from forwarder.model import SEVERITIES, Severity

_ALIASES: dict[Severity, str] = {
    "DEFAULT": "",
    "DEBUG": "D DBG TRACE TRC TRACE_INT VERBOSE FINE FINER FINEST CONFIG",
    "INFO": "I INF INFORMATION INFORMATIONAL SUCCESS",
    "NOTICE": "N",
    "WARNING": "W WARN WRN",
    "ERROR": "E ERR SEVERE EXCEPTION",
    "CRITICAL": "C F CRIT FATAL FTL PANIC DPANIC",
    "ALERT": "A",
    "EMERGENCY": "EMERG",
}
BY_WORD: dict[str, Severity] = {
    spelling: severity
    for severity, aliases in _ALIASES.items()
    for word in (severity, *aliases.split())
    for spelling in (word, word.lower(), word.title())
}
ALARMING = frozenset(SEVERITIES[SEVERITIES.index("ERROR") :])
NOTABLE = ALARMING | {"WARNING"}

Scale = Callable[[float], Severity | None]


def _scale(top: int, **floors: int) -> Scale:
    steps = sorted(((floor, BY_WORD[name]) for name, floor in floors.items()), reverse=True)
    return lambda number: next((name for floor, name in steps if floor <= number <= top), None)


_CLOUD = _scale(899, **{name: 100 * index for index, name in enumerate(SEVERITIES) if index})
_PYTHON = _scale(59, DEBUG=1, INFO=20, WARNING=30, ERROR=40, CRITICAL=50)
_PINO = _scale(69, DEBUG=10, INFO=30, WARNING=40, ERROR=50, CRITICAL=60)
_OPENTELEMETRY = _scale(24, DEBUG=1, INFO=9, WARNING=13, ERROR=17, CRITICAL=21)
_WORDS_ONLY = _scale(0)

# In order of preference. A space stands for any way to join two words.
_SCALES: dict[str, Scale] = {
    "severity": lambda number: "DEFAULT" if number == 0 else _CLOUD(number),
    "logging.googleapis.com/severity": _CLOUD,
    "severity text": _WORDS_ONLY,
    "level name": _WORDS_ONLY,
    "level": _PINO,
    "log.level": _WORDS_ONLY,
    "log level": _WORDS_ONLY,
    "lvl": _WORDS_ONLY,
    "@level": _WORDS_ONLY,
    "@l": _WORDS_ONLY,
    "level no": _PYTHON,
    "severity number": _OPENTELEMETRY,
}


def _spellings(key: str) -> Iterator[str]:
    cases = [(word, word.title(), word.upper()) for word in key.split()]
    for words, joint in product(product(*cases), ("", "_", "-")):
        yield joint.join(words)


_SCALE_OF = {spelling: scale for key, scale in _SCALES.items() for spelling in _spellings(key)}
_PREFERENCE = {spelling: place for place, spelling in enumerate(_SCALE_OF)}
_is_in_scales = _SCALE_OF.__contains__


class Layout(NamedTuple):
    """A logger whose JSON has no level key of its own."""

    name: str
    key: str  # one that it always has
    read: Callable[[dict[str, Any]], Any]
    example: str
    severity: Severity


def _nested(*keys: str) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    return read


def _klog(payload: dict[str, Any]) -> str | None:
    """It writes a verbosity for information, and none for an error."""
    if "msg" not in payload:
        return None
    return "INFO" if type(payload.get("v")) is int else "ERROR" if "err" in payload else None


LAYOUTS = (
    Layout("ECS", "log", _nested("log", "level"), '{"log": {"level": "notice"}}', "NOTICE"),
    Layout(
        "loguru",
        "record",
        _nested("record", "level", "name"),
        '{"text": "slow", "record": {"level": {"name": "WARNING", "no": 30}}}',
        "WARNING",
    ),
    Layout("klog", "ts", _klog, '{"ts": 1770106262140.2, "msg": "Synced", "v": 0}', "INFO"),
)


def is_level_key(key: str) -> bool:
    return key in _SCALE_OF or key == "log"


def payload_severity(payload: dict[str, Any]) -> Severity | None:
    found = find_severity(payload)
    return found[0] if found else None


def find_severity(payload: dict[str, Any]) -> tuple[Severity, str] | None:
    """A payload's severity, with the key or the layout that gave it."""
    if type(value := payload.get("severity")) is str and value in BY_WORD:
        return BY_WORD[value], "severity"  # no other key is preferred to it
    found = None
    for key in filter(_is_in_scales, payload):
        if found and _PREFERENCE[found[1]] < _PREFERENCE[key]:
            continue
        value = payload[key]
        severity = BY_WORD.get(value) if type(value) is str else None
        if severity := severity or _severity_of(value, _SCALE_OF[key]):
            found = severity, key
    if found:
        return found
    for layout in LAYOUTS:
        if layout.key in payload and (severity := _severity_of(layout.read(payload), _WORDS_ONLY)):
            return severity, layout.name
    return None


def _severity_of(value: Any, scale: Scale) -> Severity | None:
    if isinstance(value, str):
        if severity := BY_WORD.get(value.strip().upper()):
            return severity
        if not (value.isascii() and value.isdigit() and len(value) < 4):
            return None
        value = int(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return scale(value)
    return None
