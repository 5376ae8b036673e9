"""Reads a Python traceback: what was raised, and whether the program caught it."""

import re
from typing import Literal, NamedTuple

from forwarder.lines.launchers import behind_prefix
from forwarder.lines.markers import marked_severity
from forwarder.lines.patterns import folded, lazy
from forwarder.model.failure import Role

_HEADER = "Traceback (most recent call last)"
_MARGIN = lazy(r"^ *[|+] ", re.MULTILINE)  # of an exception group
# As CPython and loguru print a frame, and as rich does.
_FRAME = lazy(
    r'^[> ] *File "(?P<file>[^"]*)", line (?P<line>\d+)(?:, in (?P<function>\S+))?'
    r"|^│ \S+:\d+ in (?P<boxed>\S+)",
    re.MULTILINE,
)
_RAISED = lazy(r"[A-Za-z_][\w.<>]*(?:\([\w.]+\))?(?::.*)?")
_CHAIN = lazy(r"^(?:During handling of the above|The above exception was the)", re.MULTILINE)
# A pool's wrapper of its worker's traceback, or a cause that was never raised, is no log message.
_CAUSE_WITHOUT_FRAMES = lazy(
    r"^(?:[\w.]+RemoteTraceback:|[\w.]+(?::.*)?\n\nThe above exception was)", re.MULTILINE
)
# Nothing can catch an exception above these frames. One caught in `main` is mostly fatal too.
_OUTERMOST = {"<module>", "_run_module_as_main", "main"}
_SURVIVED = lazy(
    r"Exception ignored|Exception in (?:thread|callback)|^Process \S+:$"
    r"|Error in atexit|--- Logging error ---|future: <|\wWarning: .*:$"
)
# These print their errors and go on, mostly as a run that has done well exits.
_HOUSEKEEPING = lazy(r"(?:multiprocessing/(?:util|resource_tracker)|/weakref)\.py$")
_GOES_ON = lazy(r"(?i)ignor|retr(?:y|ies)|skip|continu")
_DOES_WITHOUT = lazy(r"(?i)(?:fail|could not|unable).{0,200}?(?:continuing|skipping|ignoring)")
_UNCAUGHT = lazy(r"(?i:\b(?:uncaught|unhandled) (?:exception|error))|Error executing job")
# Whatever `_SURVIVED`, `_UNCAUGHT` or `_GOES_ON` matches holds one of these.
_INTRODUCING = (
    *("exception", "process ", "error in", "logging error", "future: <", "warning: "),
    *("uncaught", "unhandled", "error executing", "ignor", "retr", "skip", "continu"),
)
_TROUBLE = lazy(r"(?i)fail|error|exception|ignor|retr(?:y|ies)")
# The line of a script that runs all of it.
_ENTRY = lazy(
    r"\n\s*+(?:(?:try|if __name__[^:\n]*): )?"
    r"(?:(?:sys\.exit|exit|raise SystemExit)\()?(?!subprocess)"
    r"(?:\w++(?:\([^()\n]*+\))?\.)*(?:\w*main|cli|run|train|fit|Fire)\("
)
_OWN_RAISE = lazy(r"\n.*\braise ")
_LIBRARY = lazy(r"/(?:site|dist)-packages/|/lib/python")
_NATIVE = lazy(r"\.(?:cpp|cc|h):\d")
# No traceback is logged with these. Optuna's comes just before it raises a trial's error again.
_NOT_FROM_LOGGING = lazy(rf"{_NATIVE.pattern}|NCCL|\wWarning: |Trial \d+ failed with value")
_SAYS_NOTHING_YET = lazy(r":$|Exception encountered when calling")  # the second is Keras's
_WRAPPED = lazy(r"(?<=\S) \n")  # rich leaves the space at which it breaks a line
_RAISE = lazy(r"^(?:│ ❱ *\d+[ │]+| +)(?:[^\n#]*: )?(?:raise|assert) .*", re.MULTILINE)
_HAS_WHOLE_MESSAGE = lazy(r"""["']\)?(?: from \w+)?[ │]*$""")
_MAX_MESSAGE = 2000
MAX_MESSAGE_LINES, _FEW_LINES = 20, 5

# rich broke the line, the message says or shows that more comes, it is unseen, or it is complete.
Rest = Literal["wrapped", "expected", "unseen", "notes"]


class Raised(NamedTuple):
    line: str  # such as `KeyError: 'lr'`
    message: str  # that line, and those that go on from it


def exceptions(text: str) -> list[Raised]:
    """Every exception of a chain, a group or a nested trace, in the order of their lines."""
    if "Exception Group Traceback" in text:
        text = _MARGIN.sub("", text)
    found, place, offset = [], None, 0
    for line in text.split("\n"):
        if ("File " in line or "│" in line) and (frame := _FRAME.match(line)):
            place = frame
        elif place and _RAISED.fullmatch(line.rstrip()):
            message = _CHAIN.split(text[offset : offset + _MAX_MESSAGE])[0]
            message = _WRAPPED.sub(" ", message) if place["boxed"] else message
            found.append(Raised(_headline(message, place), message))
            place = None
        offset += len(line) + 1
    return found


def _headline(message: str, place: re.Match[str]) -> str:
    first, *more = (line.strip() for line in message.split("\n") if line.strip())
    if more and _SAYS_NOTHING_YET.search(first):
        return f"{first} {more[0]}"
    if ": " in first or not place["file"]:
        return first
    return f"{first.rstrip(':')} at {place['file'].rpartition('/')[2]}:{place['line']}"


def rest_of_message(text: str, role: Role) -> tuple[int, Rest]:
    """How many lines of the last exception's message may follow its record, and what shows that.

    A record ends before a line with a metric, though a message may well quote some.
    """
    raised, frames = exceptions(text), list(_FRAME.finditer(text))
    if not (raised and frames):
        return 0, "notes"
    if frames[-1]["boxed"] and text.endswith(" "):
        return MAX_MESSAGE_LINES, "wrapped"
    if text.rstrip().endswith(":"):
        return MAX_MESSAGE_LINES, "expected"
    message = raised[-1].message.rstrip("\n")
    source = text[frames[-1].end() :].partition(f"\n{message[:20]}")[0]
    if not (statement := _RAISE.search(source)):
        return _FEW_LINES, "notes"
    breaks = source.count("\\n", statement.start())
    if breaks and ".join(" in source:
        return MAX_MESSAGE_LINES, "expected"
    if (missing := breaks - message.count("\n")) > 0:
        return min(missing, MAX_MESSAGE_LINES), "expected"
    if _HAS_WHOLE_MESSAGE.search(statement[0]):
        return _FEW_LINES, "notes"
    if role == "crash" and statement[0].endswith("("):  # it was too long for one line of source
        return _FEW_LINES, "expected"
    return MAX_MESSAGE_LINES, "unseen"


def may_introduce_traceback(text: str) -> bool:
    """Whether `role_of` may need it as the line before. It works on a packed record too."""
    return "WARNING" in text or (
        any(map(folded(text).__contains__, _INTRODUCING))
        and any(each.search(text) for each in (_SURVIVED, _UNCAUGHT, _GOES_ON))
    )


def is_python_log_warning(text: str) -> bool:
    """Whether it may be the message of `logging.warning(..., exc_info=True)`."""
    return marked_severity(behind_prefix(text)) == "WARNING" and not _NOT_FROM_LOGGING.search(text)


def ran_as_module(text: str) -> bool:
    """Whether it is the traceback of an exception that ended `python -m`."""
    frame = _first_frame(text)
    return frame is not None and frame["function"] == "_run_module_as_main"


def _first_frame(text: str) -> re.Match[str] | None:
    """An uncaught exception's last traceback starts at the program's outermost frame."""
    last = _CHAIN.split(text)[-1] if "he above" in text else text
    return _FRAME.search(_MARGIN.sub("", last) if "|" in last or "+" in last else last)


def _ended_script(text: str, heading: str) -> bool:
    """An error that is logged and then raised looks like one that is logged with its traceback.

    It is taken for raised if it was logged as fatal, if it came out of the script's entry point, or
    if the script's own `raise` has the message that was just logged.
    """
    first = _first_frame(text)
    if not first or first["function"] != "<module>" or _GOES_ON.search(heading):
        return False
    if marked_severity(heading) == "CRITICAL" or _ENTRY.match(first.string, first.end()):
        return True
    *_, last = _FRAME.finditer(first.string)
    is_own = not _LIBRARY.search(last["file"] or "") and _OWN_RAISE.match(last.string, last.end())
    message = "".join(each.line for each in exceptions(text)[-1:]).partition(": ")[2]
    return bool(is_own and message) and heading.endswith(message)


def role_of(text: str, line_before: str) -> Role:
    """`line_before` ends the record before it. Only an error's message is joined to a traceback."""
    heading = text[: text.find(_HEADER)].rpartition("\n")[0]
    heading = _CAUSE_WITHOUT_FRAMES.split(heading)[0].strip()
    if _UNCAUGHT.search(heading or line_before) or ran_as_module(text):
        return "crash"
    if _SURVIVED.search(line_before):
        return "logged"
    if heading and not _NATIVE.search(heading):
        return "printed" if _ended_script(text, heading) else "logged"
    follows_warning = is_python_log_warning(line_before)
    if frame := _first_frame(text):
        if _HOUSEKEEPING.search(frame["file"] or ""):
            return "logged"
        if (function := frame["function"] or frame["boxed"]) and function not in _OUTERMOST:
            return "logged" if follows_warning or _GOES_ON.search(line_before) else "printed"
    if follows_warning and _TROUBLE.search(line_before):
        return "printed" if _ended_script(text, line_before) else "logged"
    if frame and _DOES_WITHOUT.search(line_before) and not _ENTRY.match(frame.string, frame.end()):
        return "printed"
    return "crash"
