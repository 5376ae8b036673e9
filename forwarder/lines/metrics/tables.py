"""Metrics in tables: a header over rows of numbers, or a name and a value in each row."""

import re

from msgspec.structs import replace

from forwarder.lines import numbers
from forwarder.lines.metrics.forms import TABLE_CELL, THRESHOLDS, Pair
from forwarder.lines.metrics.state import Context, Table
from forwarder.lines.metrics.steps import Counts

Row = tuple[list[Pair], Counts]

# What follows a word such as `Epoch`, or one of these, in a line that may begin a table.
HEADER_WORDS = ("Class  ", "classes  ", "/  ")
HEADER_GAP = (
    r"(?:(?>ation|ATION|)s?+(?:  |\t| ?[|│┃]|,(?! ))|(?<=  ))[\s|│┃]*+(?:[A-Za-z]|(?<=\|)$)"
)

_MAX_MISSES = 50
_MAX_CELLS = 64
_MAX_LENGTH = 1000
_header = re.compile(
    r"[\s|│┃]*+(?i:epoch|step|iter(?>ation|)|class(?>es|))s?+(?:  |\t| ?[|│┃]|,\w)(?! *+\d)"
).match
_split_header = re.compile(r"\s*+[|│┃,\t]\s*+|\s\s++|(?<=\d) (?=mAP)").split
_is_column = re.compile(
    rf"(?:\w++\((?=P$))?([A-Za-z][\w/@. -]{{0,63}}+(?:{THRESHOLDS})?(?:\([\w%]++\))?)\)?"
).fullmatch
_bar = re.compile(r": ++\d++(?:%.*|$)")
_cells = re.compile(r"[^\s|│┃,]++").findall
_first_cell = re.compile(r"(\d{1,18}+)(?:/\d++)?+|all").fullmatch
_value = re.compile(rf"({numbers.NUMBER})({numbers.UNIT}|%)?").fullmatch
_named_row = re.compile(
    r"\s*+[|│] ++([A-Za-z][^|│]{0,99}?) ++[|│] ++([^\s|│]{0,40}+) *+[|│]\s*+"
).fullmatch


def read_row(context: Context, text: str) -> Row | None:
    """What a table's line gives, or None if the line is no part of a table."""
    table = context.table
    if len(text) <= _MAX_LENGTH:
        if _header(text) and (columns := _columns(text)):
            context.table = Table(columns, epoch=table.epoch if table else None)
            return [], Counts()
        if ("|" in text or "│" in text) and (named := _named_row(text)):
            return _read_named_row(context, named[1], named[2])
        if table and table.section:
            return _end_sections(context, table)
        if table and (row := _read_cells(table, text)):
            table.misses = 0
            return row
    if table:
        table.misses += 1
        context.table = table if table.misses < _MAX_MISSES else None
    return None


def _columns(text: str) -> list[str]:
    """A repeated name, as of Ultralytics' masks after its boxes, is left out."""
    columns: list[str] = []
    for cell in _split_header(_bar.sub("", text).strip(" \t|│┃")):
        if not (match := _is_column(cell)) or len(columns) == _MAX_CELLS:
            return []
        columns.append("" if match[1] in columns else match[1])
    return columns


def _read_cells(table: Table, text: str) -> Row | None:
    cells = _cells(_bar.sub("", text))
    if len(cells) != len(table.columns) or not (first := _first_cell(cells[0])):
        return None
    if first[1] and table.columns[0].lower().startswith("class"):
        return None  # one class, whose name is a number
    counts = Counts(form="table", forms=["a table's column"])
    for column, cell in zip(table.columns, [first[1], *cells[1:]], strict=True):
        if column.lower().startswith(("epoch", "step", "iter")) and column.isalpha():
            counter = "epoch" if column[0] in "Ee" else "step"
            setattr(counts, counter, numbers.as_step(cell))
    pairs = _pairs(list(zip(table.columns[1:], cells[1:], strict=True)))
    if not pairs:
        return None
    # Ultralytics' validation follows its epoch. The one after that is of the best weights.
    counts.epoch, table.epoch = counts.epoch if first[1] else table.epoch, counts.epoch
    return pairs, counts


def _read_named_row(context: Context, name: str, cell: str) -> Row:
    """Stable-Baselines3 puts rows under sections, and the step somewhere among them."""
    table = context.table
    if name.endswith("/") and not cell:
        context.table = Table(section=name, held=table.held if table else [])
    elif not (table and table.section):
        return _pairs([(name, cell)]), Counts()
    elif len(table.held) < _MAX_CELLS:
        table.held.append((table.section + name, cell))
    return [], Counts()


def _end_sections(context: Context, table: Table) -> Row:
    context.table = None
    step = numbers.as_step(dict(table.held).get("time/total_timesteps"))
    pairs = [replace(pair, name=pair.name.partition("/")[2]) for pair in _pairs(table.held)]
    return pairs, Counts(global_step=step, forms=["total_timesteps"])


def _pairs(cells: list[tuple[str, str]]) -> list[Pair]:
    values = ((name, _value(cell)) for name, cell in cells if name)
    return [Pair(name, name, got[1], TABLE_CELL, got[2] or "") for name, got in values if got]
