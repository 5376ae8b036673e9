import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from forwarder.cli.remote import cell, console, table, with_client

if TYPE_CHECKING:
    from forwarder.web.client import Client

_STYLES = {"RUNNING": "blue", "SUCCEEDED": "green", "FAILED": "bold red", "STOPPED": "yellow"}
_FIXED = ("id", "name", "experiment", "namespace", "status", "rank", "score", "step")
_FIXED_LAST = ("start_time", "update_time", "pods", "nodes", "error")
_MAX_COLUMNS = 12  # of each group, in a table
_MAX_CELL = 60

Trials = list[dict[str, Any]]


@click.command(short_help="Show the trial table of a running forwarder.")
@click.option("-e", "--experiment", metavar="NAME", help="Only this experiment's trials.")
@click.option("-n", "--namespace", metavar="NAME", help="Only this namespace's trials.")
@click.option("--status", multiple=True, metavar="STATUS", help="Only these. Repeatable.")
@click.option("--search", metavar="WORDS", help="Words in a name, a pod, a node or a parameter.")
@click.option(
    "--where", multiple=True, metavar="CONDITION", help="As in 'metrics.loss<0.3'. Repeatable."
)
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

    The best trial of each experiment is marked with *.

    \b
    forwarder trials --sort rank --limit 10
    forwarder trials --status failed --format json
    """
    import orjson

    answer = client.get("/api/v1/trials", query)
    trials = answer["trials"]
    for each in answer["unreachable"]:
        click.echo(cell(f"Trials on {each['node']} are missing: {each['error']}").plain, err=True)
    if layout == "json":
        click.echo(orjson.dumps(answer, option=orjson.OPT_INDENT_2))
    elif layout == "jsonl":
        click.echo(b"".join(orjson.dumps(trial) + b"\n" for trial in trials), nl=False)
    elif layout == "csv":
        _print_csv(trials)
    elif trials:
        _print_table(trials, [query["objective"], (query["sort"] or "").partition(".")[2]])
    elif any(query.values()):
        click.echo("No trial matches. Try it without filters.", err=True)
    else:
        click.echo("No trials yet. Text metrics are taken only if named, with --metric.", err=True)


def _names(trials: Trials, group: str) -> list[str]:
    """The commonest first."""
    counts = Counter(name for trial in trials for name in trial[group])
    return sorted(counts, key=lambda name: (-counts[name], name))


def _print_csv(trials: Trials) -> None:
    import csv
    import json

    from forwarder.formats.cells import csv_cell

    def field(value: Any) -> Any:
        if isinstance(value, list | dict):
            value = json.dumps(value, ensure_ascii=False)
        return csv_cell(value) if isinstance(value, str) else value

    columns = [(group, name) for group in ("params", "metrics") for name in _names(trials, group)]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(field, [*_FIXED, *map(".".join, columns), *_FIXED_LAST]))
    for trial in trials:
        values = [trial[group].get(name) for group, name in columns]
        writer.writerow(
            map(field, [*map(trial.get, _FIXED), *values, *map(trial.get, _FIXED_LAST)])
        )


def _print_table(trials: Trials, favoured: list[str | None]) -> None:
    out = console()
    names = [cell(trial["name"] + (" *" if trial["rank"] == 1 else "")) for trial in trials]
    columns = [
        ("TRIAL", names),
        ("EXPERIMENT", [cell(trial["experiment"]) for trial in trials]),
        ("STATUS", [cell(t["status"], _STYLES.get(t["status"], "")) for t in trials]),
    ]
    groups = [
        [
            (name, [cell(trial[group].get(name)) for trial in trials])
            for name in sorted(_names(trials, group), key=lambda name: name not in favoured)[
                :_MAX_COLUMNS
            ]
        ]
        for group in ("metrics", "params")
    ]
    errors = [cell((t["error"] or "").rstrip().rpartition("\n")[2], "red") for t in trials]
    last = [("ERROR", errors)] if any(errors) else []
    for _, cells in (*columns, *groups[0], *groups[1], *last):
        for each in cells if out.is_terminal else ():
            each.truncate(_MAX_CELL if cells is not errors else _MAX_CELL // 2, overflow="ellipsis")

    def width() -> int:
        shown = (*columns, *groups[0], *groups[1], *last)
        return sum(max(len(head), *(each.cell_len for each in cells)) + 2 for head, cells in shown)

    while width() > out.width + 2 and len(groups[0]) + len(groups[1]) > 1:
        max(reversed(groups), key=len).pop()
    columns += groups[0] + groups[1] + last
    made = table(*(heading for heading, _ in columns), numeric=range(3, 3 + len(groups[0])))
    for row in zip(*(cells for _, cells in columns), strict=True):
        made.add_row(*row)
    out.print(made)
