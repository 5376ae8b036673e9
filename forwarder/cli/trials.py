"""`forwarder trials`: prints a running forwarder's trial table."""

import os
from collections import Counter
from collections.abc import Container
from typing import TYPE_CHECKING, Any

import click

from forwarder.cli.remote import console, plain, with_client

if TYPE_CHECKING:
    from forwarder.web.client import Client

_COLOURS = {"RUNNING": "blue", "SUCCEEDED": "green", "FAILED": "red", "STOPPED": "yellow"}
_MAX_COLUMNS = 12  # of each group, in a table

Trials = list[dict[str, Any]]


@click.command(short_help="Show the trial table of a running forwarder.")
@click.option("-e", "--experiment", metavar="NAME", help="Only this experiment's trials.")
@click.option("-n", "--namespace", metavar="NAME", help="Only this namespace's trials.")
@click.option("--status", multiple=True, metavar="STATUS", help="Only these. Repeatable.")
@click.option("--search", metavar="WORDS", help="Words in a name, a pod, a node or a parameter.")
@click.option("--where", multiple=True, metavar="CONDITION", help="As in 'lr<0.01'. Repeatable.")
@click.option("--filter", metavar="TEXT", help="Conditions and words, as in the page's filter box.")
@click.option(
    "--sort",
    metavar="FIELD",
    help="name, experiment, status, start_time (the default), update_time, rank, params.NAME or "
    "metrics.NAME. A leading - reverses it.",
)
@click.option("--objective", metavar="METRIC", help="Rank by this metric.")
@click.option("--goal", type=click.Choice(["minimize", "maximize"]), help="Which way is better.")
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="At most this many.")
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "json", "jsonl", "csv"]),
    default="table",
    help="A table shows the columns that fit; the others show all.",
)
@with_client
def command(client: "Client", layout: str, **query: Any) -> None:
    """List the trials that a running forwarder knows, those of its peers included.

    The best trial of each experiment is marked with *. Metrics are the latest values, and a SCORE
    column appears when trials are ranked by other values, as Katib's often are.

    \b
    forwarder trials --sort rank --limit 10
    forwarder trials --status failed --format json
    """
    import orjson

    answer = client.get("/api/v1/trials", query)
    trials = answer["trials"]
    for each in answer["unreachable"]:
        click.echo(plain(f"Trials on {each['node']} are missing: {each['error']}"), err=True)
    for hint in answer.get("hints", ()):
        click.echo(plain(hint[0].upper() + hint[1:]), err=True)
    for column in (f"metrics.{query['objective'] or ''}", (query["sort"] or "").lstrip("-")):
        group, _, name = column.partition(".")
        if name and trials and not any(name in trial[group] for trial in trials):
            click.echo(plain(f"No trial listed has {name!r} among its {group}."), err=True)
    if layout == "json":
        click.echo(orjson.dumps(answer, option=orjson.OPT_INDENT_2))
    elif layout == "jsonl":
        click.echo(b"".join(orjson.dumps(trial) + b"\n" for trial in trials), nl=False)
    elif layout == "csv":
        _print_csv(trials)
    elif trials:
        favoured = [trials[0]["objective"], (query["sort"] or "").partition(".")[2]]
        _print_table(trials, favoured, answer.get("columns", {}).get("constants", ()))
    elif not answer.get("hints") and not answer["total"]:
        advice = "Text gives only the metrics that --metric names, whole and by case"
        click.echo(f"No trials yet. {advice}; `forwarder collect PATH` shows them.", err=True)


def _names(trials: Trials, group: str) -> list[str]:
    """The names of the trials' parameters or metrics, the commonest first."""
    counts = Counter(name for trial in trials for name in trial[group])
    return sorted(counts, key=lambda name: (-counts[name], name))


def _trouble(trial: dict[str, Any]) -> str:
    """An error's last line may be a launcher's, or an echo of another rank's failure."""
    if cause := trial.get("cause"):
        return str(cause["summary"])
    if trial.get("stalled"):
        return "stalled"
    return str(trial["error"] or "").rstrip().rpartition("\n")[2]


def _scores(trials: Trials) -> list[Any] | None:
    """What each trial is ranked by, or None if the latest values already explain the ranks."""
    scores = [trial["score"] if trial["rank"] else None for trial in trials]
    differ = (
        score != trial["metrics"].get(trial["objective"]) and trial["status"] != "FAILED"
        for trial, score in zip(trials, scores, strict=True)
    )
    return scores if any(differ) else None


def _print_csv(trials: Trials) -> None:
    from forwarder.trials.export import csv_lines
    from forwarder.trials.query import Column

    columns = [Column(group, n) for group in ("params", "metrics") for n in _names(trials, group)]
    click.echo("".join(csv_lines(trials, columns)), nl=False)


class _Column:
    """Cells, padded by hand since a rich table takes seconds for a few thousand rows."""

    def __init__(self, heading: str, values: list[Any], limit: int, *, right: bool = False) -> None:
        from rich.cells import cell_len, set_cell_size

        texts = [plain(value) for value in (heading, *values)]
        texts = [t if cell_len(t) <= limit else f"{set_cell_size(t, limit - 1)}…" for t in texts]
        self.width = max(map(cell_len, texts))
        gaps = (" " * (self.width - cell_len(text)) for text in texts)
        self.cells = [gap + t if right else t + gap for t, gap in zip(texts, gaps, strict=True)]


def _print_table(trials: Trials, favoured: list[str | None], constants: Container[str]) -> None:
    width = console().width
    limit = max(width // 3, 20)

    def columns_of(group: str) -> list[_Column]:
        names = sorted(
            _names(trials, group),
            key=lambda name: (name not in favoured, group == "params" and name in constants),
        )
        return [
            _Column(name, [t[group].get(name) for t in trials], limit, right=group == "metrics")
            for name in names[:_MAX_COLUMNS]
        ]

    first = [
        _Column("TRIAL", [t["name"] + (" *" if t["rank"] == 1 else "") for t in trials], width),
        _Column("EXPERIMENT", [trial["experiment"] for trial in trials], limit),
        status := _Column("STATUS", [trial["status"] for trial in trials], limit),
    ]
    if scores := _scores(trials):
        first.append(_Column("SCORE", scores, limit, right=True))
    metrics, params = columns_of("metrics"), columns_of("params")
    errors = list(map(_trouble, trials))
    last = [_Column("ERROR", errors, limit)] if any(errors) else []
    while sum(each.width + 2 for each in first + metrics + params + last) > width + 2:
        if len(metrics) + len(params) <= 1:
            break
        max(params, metrics, key=len).pop()
    if not os.environ.get("NO_COLOR"):  # click leaves colours out of a pipe
        status.cells = [click.style(text, _COLOURS.get(text.strip())) for text in status.cells]
    rows = zip(*(each.cells for each in first + metrics + params + last), strict=True)
    click.echo("\n".join("  ".join(row).rstrip() for row in rows))
    if hidden := sum(len(_names(trials, g)) for g in ("metrics", "params")) - len(metrics + params):
        click.echo(f"Columns that do not fit: {hidden}. --format csv has them all.", err=True)
