"""Shows how a log is read, to answer "why is my metric missing?" and "why is this an ERROR?"."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING

import click

from forwarder.errors import ForwarderError, UsageError

if TYPE_CHECKING:
    from forwarder.cli.collect.plan import Input
    from forwarder.cli.explain_processors import ProcessorEffects
    from forwarder.lines.explanation import Explained
    from forwarder.lines.metrics.request import MetricRequest
    from forwarder.lines.options import LineOptions
    from forwarder.model.failure import Failure
    from forwarder.sources.path.kinds import Kind

_LINES_SHOWN = 3  # at each end of a record
_WIDTH = 300
_INDENT = " " * 10


@click.command(short_help="Show how a log is read, and why.")
@click.argument("path")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Explain this metric. Repeatable; globs are allowed.",
)
@click.option(
    "--pattern",
    "patterns",
    multiple=True,
    metavar="RE2",
    help="A further form of metric, as in `metrics.patterns`. Repeatable.",
)
@click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take the metrics, processors, `stderr_severity` and `multiline` from this config.",
)
def command(
    path: str, metrics: tuple[str, ...], patterns: tuple[str, ...], config: Path | None
) -> None:
    """Show each record's severity and the rule that gave it, its samples, and why a line that
    names a metric gave none.

    PATH is a log, a folder of logs, a URL, or - for standard input.

    \b
    forwarder explain train.log --metric val_loss
    kubectl logs my-pod | forwarder explain -
    """
    from forwarder.cli.collect.job import together
    from forwarder.cli.collect.plan import make_plan
    from forwarder.lines.metrics.request import MetricRequest
    from forwarder.lines.options import LineOptions

    request = MetricRequest.from_options(metrics, patterns)
    options: dict[str, LineOptions] = {}
    effects = None
    if config:
        configured, options, effects = _read_config(config)
        if configured:
            request = request.merged(configured) if metrics or patterns else configured
    plan = make_plan([path])
    failures, has_log = plan.failures, False
    for files in plan.sequences:
        try:
            has_log |= _explain_log(files, request, options, effects)
        except ForwarderError as error:
            failures.append(error)
    if failures:
        raise together(failures)
    if not has_log:
        raise UsageError(f"{path} holds no text log; `forwarder collect` reads files of metrics")


def _read_config(path: Path) -> "tuple[MetricRequest, dict[str, LineOptions], ProcessorEffects]":
    """Its metrics, the options of its first `containers` and `file` source, and its processors."""
    from forwarder.cli.explain_processors import ProcessorEffects
    from forwarder.config.loading import load_config
    from forwarder.files.config import LinesConfig
    from forwarder.lines.metrics.request import MetricRequest

    config = load_config(path)
    sources = reversed(config.sources.values())
    options = {
        it.type: it.config.line_options for it in sources if isinstance(it.config, LinesConfig)
    }
    return MetricRequest.from_config(config.metrics), options, ProcessorEffects(config)


def _explain_log(
    files: "list[Input]",
    request: "MetricRequest",
    options: "dict[str, LineOptions]",
    effects: "ProcessorEffects | None",
) -> bool:
    """Prints the account of one log, across its rotations. False if it is no text log."""
    from forwarder.cli.collect.reading import log_origin
    from forwarder.cli.collect.selection import Selection
    from forwarder.lines.decoder import LineDecoder
    from forwarder.lines.explanation import ExplainingOutput
    from forwarder.lines.failures.watcher import FailureWatcher
    from forwarder.lines.options import LineOptions
    from forwarder.model import Batch, MetricBatch, Origin
    from forwarder.sources.path.kinds import Kind
    from forwarder.text import printable

    title, warnings = files[-1].title, Counter[str]()
    decoder = LineDecoder(
        Origin(source=title, path=title),
        request,
        lambda reason, message: warnings.update([message] if len(warnings) < 20 else []),
        output=ExplainingOutput,
    )
    output = decoder.output
    assert isinstance(output, ExplainingOutput)
    selection = Selection([name for name in request.names if name != "*"])
    severities, samples = Counter[str](), Counter[str]()

    watcher = FailureWatcher()
    # It finds the names to suggest for one that is missing.
    scout = LineDecoder(output.origin, Selection(()).request, lambda reason, message: None)

    def show(step: Callable[[LineDecoder], list[Batch]]) -> None:
        batches, accounts = step(decoder), output.take_explained()
        if effects:
            batches = effects.apply(batches, accounts)
        watcher.watch(batches)
        for batch in batches + (step(scout) if selection.missing else []):
            if isinstance(batch, MetricBatch):
                selection.take(batch)
        for record in accounts:
            severities[record.severity] += 1
            samples.update(sample.name for sample in record.samples)
            click.echo(printable("\n".join(_lines_for(record))))

    for file in files:
        try:
            kind, chunks = _open(file)
            if kind not in (Kind.TEXT, Kind.CONTAINER_LOG):
                return False
            preferred = options.get("containers" if kind is Kind.CONTAINER_LOG else "file")
            decoder.configure(preferred or next(iter(options.values()), LineOptions()))
            click.echo(printable(f"==> {file.title} <=="))
            if effects:
                origin, from_pod = log_origin(file, kind), kind is Kind.CONTAINER_LOG
                for note in effects.begin(origin, is_container_log=from_pod):
                    click.echo(note)
            for index, chunk in enumerate(chunks):
                show(methodcaller("feed", chunk, time.time_ns(), new_file=index == 0))
        except BrokenPipeError:
            raise
        except OSError as error:
            raise ForwarderError(f"cannot read {file.title}: {error.strerror or error}") from None
    show(methodcaller("finish", time.time_ns()))

    summary = [f"Records: {_counts(severities)}.", f"Samples: {_counts(samples)}."]
    if selection.missing:
        summary.append(f"{selection.explain_missing()}.")
    summary += (f"Warning: {message}" for message in warnings)
    summary += _outcome(watcher.state.failures)
    click.echo(printable("\n" + "\n".join(summary)))
    return True


def _outcome(failures: "list[Failure]") -> list[str]:
    """The run's status and cause, as far as its log alone can tell."""
    from forwarder.lines.failures.cause import first_failure, was_stopped

    if was_stopped(failures):
        return ["Status: STOPPED. It was interrupted or cancelled."]
    if (verdict := first_failure({"": failures})) is None:
        return ["Status: no crash stands at its end. A log alone cannot show that a run succeeded."]
    cause = verdict.cause
    where = "" if cause.rank is None else f" on rank {cause.rank}"
    rule = f"by the rule {verdict.failure.rule}"
    return ["Status: FAILED.", f"Cause: {cause.kind}{where}, {rule}: {cause.summary}"]


def _open(file: "Input") -> "tuple[Kind, Iterator[bytes]]":
    """Its kind, and its plain bytes."""
    from forwarder.cli.collect import chunks
    from forwarder.sources.path.kinds import kind_of

    if file.folder is None:
        raw = chunks.of_stream(file.source, lambda size: None)
    else:
        raw = chunks.of_file(file.folder, file.info.path, file.info.size, lambda size: None)
    head, plain = chunks.unpacked(raw)
    return file.kind or kind_of(head), plain


def _lines_for(record: "Explained") -> Iterator[str]:
    lines = [line[:_WIDTH] + "..." * (len(line) > _WIDTH) for line in record.text.split("\n")]
    facts = [f"{record.severity}, since {record.reason}"]
    if len(lines) > 1:
        facts.append(f"{len(lines)} lines, joined by the rule {record.joined_by or 'multiline'}")
    if record.rank is not None:
        facts.append(f"rank {record.rank}")
    if (hidden := len(lines) - 2 * _LINES_SHOWN) > 1:
        lines[_LINES_SHOWN:-_LINES_SHOWN] = [f"({hidden} more lines)"]
    yield f"{record.severity:{len(_INDENT)}}{lines[0]}"
    yield from (_INDENT + line for line in lines[1:])
    yield f"{_INDENT}-> {'; '.join(facts)}"
    for sample in record.samples:
        step = "no step" if sample.step is None else f"step {sample.step}"
        yield f"{_INDENT}-> sample {sample.name} = {sample.value}, {step}"
    yield from (f"{_INDENT}-> {note}" for note in record.notes)


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common(30)) or "none"
