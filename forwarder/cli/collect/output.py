"""Prints samples as a table, as JSON lines or as CSV. Each format writes as it goes."""

import csv
import io
from collections.abc import Callable, Mapping
from functools import lru_cache

from forwarder.cli.cells import table_cell
from forwarder.model import MetricBatch
from forwarder.model.json_lines import file_of, to_json_lines
from forwarder.model.times import format_time
from forwarder.model.values import json_number
from forwarder.text import csv_cell

Write = Callable[[bytes], None]

CSV_COLUMNS = "time,name,value,step,source,run,experiment,namespace,pod,container,file"
_ROWS_TO_MEASURE = 5000
_MAX_COLUMN_WIDTH = 60

_csv_cell = lru_cache(maxsize=4096)(csv_cell)
_table_cell = lru_cache(maxsize=4096)(table_cell)


class JsonLines:
    def __init__(self, write: Write) -> None:
        self._write = write

    def add(self, batch: MetricBatch) -> None:
        self._write(to_json_lines(batch))

    def finish(self) -> None:
        """Nothing is held."""


class Csv:
    def __init__(self, write: Write) -> None:
        self._write = write
        write(f"{CSV_COLUMNS}\n".encode())

    def add(self, batch: MetricBatch) -> None:
        origin, pod = batch.origin, batch.origin.pod
        in_pod = (pod.namespace, pod.name, pod.container) if pod else ("", "", "")
        texts = (origin.source, origin.run, origin.experiment, *in_pod, file_of(origin))
        where = [_csv_cell(text or "") for text in texts]
        out = io.StringIO()
        csv.writer(out, lineterminator="\n").writerows(
            (format_time(s.time_ns), _csv_cell(s.name), json_number(s.value), s.step, *where)
            for s in batch.samples
        )
        self._write(out.getvalue().encode())

    def finish(self) -> None:
        """Nothing is held."""


class Table:
    """The first rows set the columns' widths. With `live`, no row waits for later ones.

    `roots` has what each source's files start with.
    """

    def __init__(self, write: Write, roots: Mapping[str, str], *, live: bool) -> None:
        self._write, self._roots, self._live = write, roots, live
        self._rows = [("TIME", "FROM", "NAME", "STEP", "VALUE")]
        self._widths = [0, 0, 0, 0]
        self._has_begun = False

    def add(self, batch: MetricBatch) -> None:
        origin, pod = batch.origin, batch.origin.pod
        inside = f"{pod.namespace}/{pod.name}/{pod.container}" if pod else origin.run
        if file := file_of(origin):
            inside = file.removeprefix(self._roots.get(origin.source, ""))
        if inside in (None, "."):
            inside = origin.source
        elif len(self._roots) > 1:
            inside = f"{origin.source}: {inside}"
        where = _table_cell(inside or "")
        self._rows += [
            (
                f"{format_time(sample.time_ns)[:23]}Z",
                where if sample.rank is None else f"{where} (rank {sample.rank})",
                _table_cell(sample.name),
                "" if sample.step is None else str(sample.step),
                str(json_number(sample.value)),
            )
            for sample in batch.samples
        ]
        if self._live or self._has_begun or len(self._rows) > _ROWS_TO_MEASURE:
            self._print()

    def finish(self) -> None:
        if len(self._rows) > 1:
            self._print()

    def _print(self) -> None:
        rows, self._rows, self._has_begun = self._rows, [], True
        for column, cells in zip(range(4), zip(*rows, strict=True), strict=False):
            widest = min(max(map(_width, set(cells))), _MAX_COLUMN_WIDTH)
            self._widths[column] = max(self._widths[column], widest)
        times, wheres, names, steps = self._widths
        lines = (
            f"{time:<{times}}  {_padded(where, wheres)}  {_padded(name, names)}  "
            f"{step:>{steps}}  {value}\n"
            for time, where, name, step, value in rows
        )
        self._write("".join(lines).encode())


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


@lru_cache(maxsize=4096)
def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))
