import gc
from pathlib import Path

import click


@click.command(short_help="Follow the sources and deliver to the sinks.")
@click.option(
    "-c", "--config", type=click.Path(path_type=Path), metavar="FILE", help="The YAML config."
)
@click.option("--once", is_flag=True, help="Take the input as finished: deliver it all and exit.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Take this metric from text lines. Repeatable; globs are allowed.",
)
@click.argument("paths", nargs=-1, metavar="[PATH]...")
def command(
    config: Path | None, once: bool, metrics: tuple[str, ...], paths: tuple[str, ...]
) -> None:
    """Follow logs, event files and Ray Tune results until SIGTERM or Ctrl-C.

    With only PATHs, it works out what each holds, prints logs to stdout and serves the trials
    page and /metrics on 127.0.0.1:2020. Its state is then temporary, so each run starts afresh.
    With -c, PATHs are added to the config's sources.
    """
    if config is None and not paths:
        raise click.UsageError("give a config with -c FILE, or the PATHs to follow")
    # A batch, like an import, makes thousands of objects and no garbage: collecting is waste.
    gc.set_threshold(50_000, 20, 20)
    from forwarder.agent.launch import launch

    launch(config, paths, metrics, once=once)
