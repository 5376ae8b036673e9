"""Recognises what a launcher puts before each line of a process, and the rank that it names."""

import re
from functools import lru_cache
from typing import NamedTuple

from forwarder.lines.patterns import lazy
from forwarder.text import strip_colours


class Launcher(NamedTuple):
    name: str
    pattern: str  # its one group is the rank, or is empty
    example: str
    rank: int | None


_RANK = r"([0-9]{1,6})"
# A prefix that ends in `)` may be coloured, and has a space after its colour. srun's comes last.
LAUNCHERS = (
    Launcher("torch", rf"\[rank{_RANK}\]: ?", "[rank1]: ", 1),
    # The role's name is the user's, but `[epoch3]:` must not pass for one.
    Launcher("torchrun --tee", rf"\[(?:default|trainer|worker){_RANK}\]:", "[default2]:", 2),
    Launcher("Lightning", rf"\[rank: {_RANK}\] ", "[rank: 3] ", 3),
    Launcher("mpirun", rf"\[[0-9]{{1,9}}+,{_RANK}\]<std(?:out|err)>:", "[1,4]<stdout>:", 4),
    Launcher(
        "mpirun 5",
        rf"\[[\w.-]{{1,99}}+@[0-9]{{1,9}}+,{_RANK}\]<std(?:out|err)>: ?",
        "[a-7@1,5]<stderr>: ",
        5,
    ),
    Launcher(
        "SageMaker",
        rf"\[1,mpirank:{_RANK},[\w.-]{{1,99}}+\]<std(?:out|err)>:",
        "[1,mpirank:9,algo-2]<stdout>:",
        9,
    ),
    Launcher("horovodrun", rf"\[{_RANK}\]<std(?:out|err)>:", "[6]<stdout>:", 6),
    Launcher(
        "vLLM",
        rf"\((?:\w{{1,99}}+ rank=|Worker_TP){_RANK} pid=[0-9]{{1,9}}+\)",
        "(VllmWorker rank=7 pid=31) ",
        7,
    ),
    Launcher(
        "Ray",
        r"\((?:[^\s()]{1,99}+ )?pid=[0-9]{1,9}+(?:, ip=[\w.:]{1,45}+)?\)()",
        "\x1b[36m(train pid=412, ip=10.0.0.7)\x1b[0m ",
        None,
    ),
    Launcher("Ray's own", r"\((?:raylet|gcs_server)(?:, ip=[\w.:]{1,45}+)?\)()", "(raylet) ", None),
    Launcher("srun --label", rf" {{0,5}}+{_RANK}:(?: |$)", " 8: ", 8),
)

_COLOURS = r"(?:\x1b\[[0-9;]{0,12}+m){0,3}+"
_RULES = "|".join(launcher.pattern for launcher in LAUNCHERS)
_ONE = rf"{_COLOURS}(?:{_RULES})(?:(?<=\)){_COLOURS}(?: |$)|(?<!\)))"
_FIRST = lazy(_ONE, re.ASCII)
# Launchers nest, as in `[default1]:[rank9]: `.
PREFIX = rf"(?![0-9]++[^:]){_ONE}(?:(?=[\[(\x1b]){_ONE}){{0,2}}+"
_NESTED = lazy(PREFIX, re.ASCII)


class Prefix(NamedTuple):
    length: int
    process: str  # the same for each line of one process
    rank: int | None
    is_label: bool  # only a number, which might as well be a step or the item of a list


def find_prefix(text: str) -> Prefix | None:
    match = _NESTED.match(text)
    return describe(match[0]) if match else None


@lru_cache(maxsize=512)
def describe(prefix: str) -> Prefix:
    """Of what `PREFIX` matched. The innermost launcher knows the rank best."""
    end, rank, rule = 0, None, 0
    while match := _FIRST.match(prefix, end):
        end, rule = match.end(), match.lastindex or 0
        rank = int(match[rule]) if match[rule] else rank
    process = strip_colours(prefix).strip() if rank is None else str(rank)
    return Prefix(end, process, rank, rule == len(LAUNCHERS))


def behind_prefix(line: str) -> str:
    prefix = find_prefix(line)
    return line[prefix.length :] if prefix else line
