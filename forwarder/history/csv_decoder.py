"""Turns the bytes of a CSV file of metrics into rows, piece by piece."""

import re
from collections.abc import Callable

from forwarder.history.cells import EMPTY, NotANumber, decimal_marks, is_text, to_number
from forwarder.history.columns import HEADER_WITHIN, MAX_COLUMNS, Columns, cells_of, is_metric_name
from forwarder.history.rows import MAX_NAME_LENGTH, BadHistory, Row
from forwarder.lines.encodings import Transcoder
from forwarder.lines.numbers import as_step, as_value

MAX_LINE = 128 << 10
_LINE_END = re.compile(rb"\r\n?|\n")
_SHOWN = 40

Skip = Callable[[str], None]  # hears of what is left out: its line, the cause and the remedy


class CsvDecoder(Transcoder, omit_defaults=True):
    """Its fields are its state, and are saved."""

    columns: Columns | None = None
    line: int = 0
    rest: bytes = b""  # of a line that has no end yet
    marks: set[str] = set()
    reported: set[int] = set()  # columns

    def feed(self, data: bytes, skip: Skip, *, final: bool = False) -> list[Row]:
        """With `final`, a last line needs no end. Raises `BadHistory`."""
        data = self.rest + self.to_utf8(data, final=final)
        held = b"\r" if data.endswith(b"\r") and not final else b""  # its \n may follow
        *whole, rest = _LINE_END.split(data.removesuffix(held))
        self.rest = b"" if final else rest[: MAX_LINE + 1] + held
        lines = [
            line.decode(errors="replace") for line in (*whole, *[rest] * (final and rest != b""))
        ]
        if self.columns is None:
            if len(lines) < HEADER_WITHIN and not (final or any(map(Columns.of, lines))):
                self.rest = data[: HEADER_WITHIN * MAX_LINE]
                return []
            lines = self._after_header(lines, skip)
        if self.columns is None:
            return []
        table = [cells_of(line, self.columns.delimiter) for line in lines]
        if not self.marks or any("," in cell for cells in table for cell in cells):
            self.marks |= decimal_marks(cell for cells in table for cell in cells)
        rows = []
        for line, cells in zip(lines, table, strict=True):
            self.line += 1
            is_last = final and bool(rest) and cells is table[-1]
            if any(cells) and (row := self._row(line, cells, skip, is_unended=is_last)):
                rows.append(row)
        return rows

    def _after_header(self, lines: list[str], skip: Skip) -> list[str]:
        for needs_step in (True, False):
            for number, line in enumerate(lines[:HEADER_WITHIN], 1):
                columns = Columns.of(line, needs_step=needs_step)
                if columns and columns.has_named_metric:
                    self.line = number
                    self._use(columns, skip)
                    return lines[number:]
        if any(map(str.strip, lines)):
            raise BadHistory(
                f"none of its first {HEADER_WITHIN} lines is a header; give it one such as "
                "`epoch,loss`, with commas, semicolons or tabs between the names"
            )
        return []

    def _use(self, columns: Columns, skip: Skip) -> None:
        if len(columns.names) > MAX_COLUMNS:
            raise BadHistory(f"it has over {MAX_COLUMNS:,} columns; split it")
        self.columns = columns
        for name in columns.repeated[:1]:
            skip(
                f"line {self.line} has two columns `{name[:_SHOWN]}`, which are skipped; rename one"
            )

    def _row(self, line: str, cells: list[str], skip: Skip, *, is_unended: bool) -> Row | None:
        columns = self.columns
        assert columns is not None
        width, where = len(columns.names), f"line {self.line}"
        if len(line) > MAX_LINE:
            skip(
                f"{where} is over {MAX_LINE >> 10} KiB, and is skipped; see if the file is damaged"
            )
            return None
        if header := _joined_header(line, cells, columns):
            self._use(header, skip)
            return None
        if len(cells) > width or (is_unended and len(cells) < width):
            cause = "put numbers with a comma in quotes" if len(cells) > width else "it may be cut"
            skip(f"{where} has {len(cells)} cells for {width} columns, and is skipped; {cause}")
            return None
        cells += [""] * (width - len(cells))
        try:
            step = None if columns.step is None else to_number(cells[columns.step], self.marks)
        except NotANumber as error:
            name, cell = columns.names[columns.step or 0], cells[columns.step or 0][:_SHOWN]
            skip(f"{where} is skipped, as its {name} `{cell}` {error}")
            return None
        values = self._values(columns, cells, skip)
        return Row(as_step(step), values) if values else None

    def _values(self, columns: Columns, cells: list[str], skip: Skip) -> dict[str, float]:
        labels = [
            f"{columns.names[index]}_{cell}" if cell.isdigit() else cell
            for index in columns.labels
            if (cell := cells[index])
        ]
        values = {}
        for index in columns.metrics:
            name, cell = columns.names[index], cells[index]
            if cell.lower() in EMPTY:
                continue
            try:
                number = to_number(cell, self.marks)
            except NotANumber as error:
                is_note = is_text(cell) and not is_metric_name(name)
                if not is_note and index not in self.reported:
                    self.reported.add(index)
                    what = f"line {self.line}: `{cell[:_SHOWN]}` in the column `{name[:_SHOWN]}`"
                    skip(f"{what} {error}. It is skipped, as are others like it")
                continue
            if labels:
                name = "/".join(labels if name.lower() == "value" else [*labels, name])
            values[name[:MAX_NAME_LENGTH]] = number
        return values


def _joined_header(line: str, cells: list[str], columns: Columns) -> Columns | None:
    """That of a file joined to this one. A row may say `epoch` too, as a metric's name does."""
    step = "" if columns.step is None else "".join(cells[columns.step :][:1])
    if line[:1].isdigit() or as_value(step) is not None:
        return None
    header = Columns.of(line)
    return header if header and header.has_named_metric else None
