"""Runs `forwarder collect`: plans, reads, prints and reports."""

import logging
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from forwarder.cli.cells import table_cell
from forwarder.cli.collect.output import Csv, JsonLines, Table, Write
from forwarder.cli.collect.plan import Plan, make_plan
from forwarder.cli.collect.progress import ProgressBar
from forwarder.cli.collect.reading import Reader
from forwarder.cli.collect.selection import Selection
from forwarder.errors import ForwarderError, UsageError
from forwarder.model import MetricBatch
from forwarder.text import valid_text

if TYPE_CHECKING:
    from forwarder.katib.held_samples import KatibReport

log = logging.getLogger("forwarder")

_MAX_FAILURES_SHOWN = 10


def collect(
    paths: Sequence[str],
    names: Sequence[str],
    output_format: str,
    katib: str | None = None,
    trial: str | None = None,
    patterns: Sequence[str] = (),
    mlflow: str | None = None,
) -> None:
    """Prints all that can be read, and only then raises `ForwarderError` for what could not."""
    if "" in names:
        raise UsageError("a --metric is empty; give a name or a glob")
    selection = Selection(names, patterns)
    report = _katib_report(katib, trial, selection.names, patterns)
    export = None
    if mlflow is not None:
        from forwarder.cli.collect.mlflow import MlflowExport

        export = MlflowExport(mlflow, paths, names, patterns)
    plan = make_plan(paths)
    count = 0
    with ProgressBar(None if plan.has_stream else plan.size) as bar:
        output = _output(output_format, _writer(bar), plan)
        reader = Reader(plan, selection, bar.advance, report.settings if report else None)
        for batch in reader.read():
            if report and batch.origin is reader.history:
                # For Katib a history is a wider form of a metrics file, and no event file.
                report.add(MetricBatch(replace(batch.origin, run=None), batch.samples))
            elif report:
                report.add(batch)
            if not batch.is_katib_form and (chosen := selection.take(batch)):
                count += len(chosen)
                output.add(chosen)
        for name in selection.missing[:]:
            for batch in report.stand_ins(name) if report else ():
                selection.note_found(name)
                output.add(batch)
        output.finish()
    failures = plan.failures + reader.failures
    if report:
        failures += _send(report, selection, reader, is_whole=not failures)
    if export and plan.sequences:
        failures += export.send()
    if selection.missing and (plan.sequences or not failures):
        failures.append(ForwarderError(selection.explain_missing() + _passed_over(plan)))
    elif not (count or names or failures):
        log.warning("no metrics were found in %s%s", ", ".join(paths), _passed_over(plan))
    if failures:
        raise together(failures)


def _katib_report(
    address: str | None, trial: str | None, names: Sequence[str], patterns: Sequence[str]
) -> "KatibReport | None":
    if address is None and trial is None:
        return None
    if not (address and trial):
        raise UsageError("give both --katib HOST:PORT and --trial NAME, or neither")
    from forwarder.katib.held_samples import KatibReport

    return KatibReport(address, trial, names, patterns)


def _send(
    report: "KatibReport", selection: Selection, reader: Reader, *, is_whole: bool
) -> list[ForwarderError]:
    if not is_whole and selection.names[0] in selection.missing:
        # `unavailable` would end the Trial for good, over a typo or an outage.
        return [ForwarderError("nothing was sent to Katib, as the objective may be in that input")]
    try:
        rows = report.send(untimed=reader.untimed)
    except ForwarderError as error:
        return [error]
    log.info("Katib has %d new rows for trial %s", rows, report.trial)
    return []


def _writer(bar: ProgressBar) -> Write:
    out, is_terminal = sys.stdout.buffer, sys.stdout.isatty()

    def write(data: bytes) -> None:
        if is_terminal:
            bar.hide()
        try:
            out.write(data)
            out.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            why = f"cannot write to standard output: {error.strerror}"
            raise ForwarderError(f"{why}; check where it is redirected") from None

    return write


def _output(output_format: str, write: Write, plan: Plan) -> Csv | JsonLines | Table:
    if output_format == "table":
        roots = {
            valid_text(each.source): valid_text(f"{each.folder.location}/") if each.folder else ""
            for *_, each in plan.sequences
        }
        return Table(write, roots, live=plan.has_stream)
    return Csv(write) if output_format == "csv" else JsonLines(write)


def _passed_over(plan: Plan) -> str:
    if not plan.passed_over:
        return ""
    what = "Files that look like neither logs nor metrics"
    return f". {what} were passed over ({plan.passed_over}); name one to read it"


def together(failures: list[ForwarderError]) -> ForwarderError:
    """One error, with a line for each."""
    lines = list(dict.fromkeys(map(str, failures)))
    if (hidden := len(lines) - _MAX_FAILURES_SHOWN) > 1:
        lines[_MAX_FAILURES_SHOWN - 1 : -1] = [f"and {hidden} more"]
    is_usage = any(isinstance(failure, UsageError) for failure in failures)
    return (UsageError if is_usage else ForwarderError)("\n".join(map(table_cell, lines)))
