"""Finds the header of a CSV file, and tells a table of metrics from a data set."""

import csv
import re
from collections import Counter
from itertools import islice
from typing import Self

import msgspec

from forwarder.history.cells import NotANumber, decimal_marks, is_text, to_number
from forwarder.history.rows import MAX_NAME_LENGTH
from forwarder.lines.encodings import to_text

MAX_COLUMNS = 2000
HEADER_WITHIN = 20  # lines, for a title and notes above it
_DELIMITERS = ",;\t|"
_STEPS = ("global_step", "step", "iteration", "iter", "epoch", "epochs")  # the first that it has
_MAY_NAME_STEPS = re.compile("step|iter|epoch", re.IGNORECASE)
_TIMES = re.compile(r"(?:wall_?|date_?)?time(?:stamp)?|date")
_INDEX = re.compile(r"|unnamed_0")  # as pandas writes it, and reads it back
# These say which curve a row belongs to, as in `epoch,split,loss`.
_LABELS = {"split", "phase", "stage", "mode", "subset", "fold", "run", "name", "metric", "tag"}
_METRIC = re.compile(
    r"(?:^|_)(?:(?:m?log)?loss|accuracy|lr|learning_rate|auc|auroc|mae|r?mse|perplexity|ppl|bleu"
    r"|m?iou|psnr|f1_score|acc(?:_?\d+|_step|_epoch)?$)(?:_|$)|^(?:train|val|eval|test)_f1"
)
_OF_A_DATA_SET = {"id", "label", "target", "class", "x", "y"}
_OF_A_HISTORY = re.compile("history|metrics|log|results|progress", re.IGNORECASE)
_ROWS_TO_TELL = 4
_MAX_FIRST_STEP = 10**9  # a data set's `epoch` is often a Unix time


def cells_of(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells]


def _key(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", name.lower()))


def is_metric_name(name: str) -> bool:
    return _METRIC.search(_key(name)) is not None


class Columns(msgspec.Struct):
    """What each column of a table holds, by its index. It is saved."""

    delimiter: str
    names: list[str]
    step: int | None
    labels: list[int]
    metrics: list[int]

    @classmethod
    def of(cls, line: str, *, needs_step: bool = True) -> Self | None:
        """None if the line is no header."""
        delimiter = max(_DELIMITERS, key=lambda each: len(cells_of(line, each)))
        names = cells_of(line, delimiter)[: MAX_COLUMNS + 1]
        keys, uses = list(map(_key, names)), Counter(names)
        step = next((keys.index(key) for key in _STEPS if key in keys), None)
        labels = [index for index, key in enumerate(keys) if key in _LABELS]
        metrics = [
            index
            for index, (name, key) in enumerate(zip(names, keys, strict=True))
            if not (
                key in _STEPS or key in _LABELS or _TIMES.fullmatch(key) or _INDEX.fullmatch(key)
            )
            and uses[name] == 1
            and len(name) <= MAX_NAME_LENGTH
        ]
        is_header = sum(map(bool, names)) > 1 and (step is not None or not needs_step)
        return cls(delimiter, names, step, labels, metrics) if is_header else None

    @property
    def has_named_metric(self) -> bool:
        """False for a row of numbers that was taken for a header."""
        return any(self.names[index][0].isalpha() for index in self.metrics)

    @property
    def repeated(self) -> list[str]:
        return [name for name, uses in Counter(self.names).items() if name and uses > 1]


def is_metrics_table(name: str, head: bytes) -> bool | None:
    """Whether a file that starts so holds metrics. None while it has too few lines to tell.

    It needs a column of steps, a column that is named like a metric, and an early row of numbers.
    """
    *lines, last = _first_lines(head)
    within = HEADER_WITHIN if name.lower().endswith((".csv", ".tsv")) else 1
    for number, line in enumerate(lines[:within]):
        if _MAY_NAME_STEPS.search(line) and (columns := Columns.of(line)):
            if not _has_metric_names(name, columns):
                return False
            rows = (cells_of(line, columns.delimiter) for line in (*lines[number + 1 :], last))
            first = list(islice(filter(any, rows), _ROWS_TO_TELL))
            # Notes beside the numbers are allowed where the name and the layout leave no doubt.
            is_plain = name == "metrics.csv" or (columns.step == 0 and _OF_A_HISTORY.search(name))
            if any(
                _has_step(columns, row) and (is_plain or _has_no_text(columns, row))
                for row in first
            ):
                return True
            return False if len(first) == _ROWS_TO_TELL else None
    return None if len(lines) < within else False


def is_table(head: bytes) -> bool:
    """Whether it has cells at all, and not lines such as `loss=0.5, acc=0.9`."""
    lines = _first_lines(head)[:HEADER_WITHIN]
    return any(
        Columns.of(line, needs_step=False) and not re.search(r'[=:]\s*"?[-\d]', line)
        for line in lines
    )


def _first_lines(head: bytes) -> list[str]:
    return re.split(r"\r\n?|\n", to_text(head), maxsplit=2 * HEADER_WITHIN)


def _has_metric_names(file_name: str, columns: Columns) -> bool:
    keys = set(map(_key, columns.names))
    if "training_iteration" in keys or keys & _OF_A_DATA_SET:  # Ray's result.json has the same
        return False
    is_lightnings = file_name == "metrics.csv" and "step" in keys
    return is_lightnings or any(map(is_metric_name, keys))


def _has_step(columns: Columns, cells: list[str]) -> bool:
    cell = "".join(cells[columns.step or 0 :][:1])
    try:
        return 0 <= to_number(cell, decimal_marks(cells) or {"."}) < _MAX_FIRST_STEP
    except NotANumber:
        return False


def _has_no_text(columns: Columns, cells: list[str]) -> bool:
    return not any(is_text(cells[index]) for index in columns.metrics if index < len(cells))
