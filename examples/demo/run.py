"""The demo: the forwarder follows three training runs, one of which crashes."""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

FORWARDER = [sys.executable, "-m", "forwarder"]
TRAIN = [sys.executable, str(Path(__file__).with_name("train.py"))]
LEARNING_RATES = {"t-1": 0.05, "t-2": 0.3, "t-3": 4.0}
USUAL_PORT = 2020
PATIENCE = 60

CONFIG = """\
state_dir: state
http: {listen: "127.0.0.1:%d"}
kubernetes: {enabled: false}
metrics: {names: [loss]}
sinks:
  console: {type: stdout, format: text}
  records: {type: file, path: records.jsonl}
  samples: {type: file, path: samples.jsonl, stream: metrics}
"""


def say(heading: str) -> None:
    bold = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(f"\n\x1b[1m{heading}\x1b[0m" if bold else f"\n{heading}", flush=True)


def choose_port() -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", USUAL_PORT))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def get(url: str) -> str:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=PATIENCE) as response:
        return str(response.read().decode())


def wait_until(condition: Callable[[], object], forwarder: subprocess.Popen, what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while forwarder.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.1)
    sys.exit(f"The demo failed while it waited for {what}; see the messages above.")


def start(cleanup: ExitStack, command: list[str], **options: object) -> subprocess.Popen:
    process = cleanup.enter_context(subprocess.Popen(command, **options))
    cleanup.callback(process.wait)  # after Ctrl-C, Popen itself waits only for a moment
    cleanup.callback(process.terminate)
    return process


def start_trial(cleanup: ExitStack, runs: Path, name: str, pause: float) -> subprocess.Popen:
    folder = runs / name
    folder.mkdir()
    options = [f"--trial-id={name}", f"--learning-rate={LEARNING_RATES[name]}", f"--pause={pause}"]
    with (folder / "train.log").open("wb") as log:
        return start(cleanup, [*TRAIN, str(folder), *options], stdout=log, stderr=log)


def all_have_ended(url: str) -> bool:
    statuses = [trial["status"] for trial in json.loads(get(f"{url}/api/v1/trials"))["trials"]]
    return len(statuses) == len(LEARNING_RATES) and set(statuses) <= {"SUCCEEDED", "FAILED"}


def last_lines(path: Path, *words: str) -> str:
    """For each word, the last line that has it."""
    lines = path.read_text().splitlines()[::-1]
    return "\n".join(next(line for line in lines if word in line) for word in words)


def show_results(folder: Path, url: str) -> None:
    say("2. Records keep their fields and severity, and a crash is one ERROR. As a sink gets them:")
    print(last_lines(folder / "records.jsonl", "parsing hyperparameters", "Traceback"))
    say("3. Metrics are a stream of their own: loss from the output, accuracy from event files.")
    print(last_lines(folder / "samples.jsonl", '"loss"', '"val/accuracy"'))
    say(f"4. Prometheus can scrape the latest values at {url}/metrics:")
    series = get(f"{url}/metrics").splitlines()
    print("\n".join(line for line in series if line.startswith("training_metric{")))
    say("5. `forwarder trials` shows which trial is best, and which one died:")
    subprocess.run([*FORWARDER, "trials", "--url", url, "--sort", "name"], check=True)


def demo(cleanup: ExitStack, pause: float, stay: bool) -> None:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="forwarder-demo-")))
    (runs := folder / "runs").mkdir()
    port = choose_port()
    url = f"http://127.0.0.1:{port}"
    (folder / "forwarder.yaml").write_text(CONFIG % port)
    say("Starting `forwarder run -c forwarder.yaml runs` in a temporary folder.")
    forwarder = start(cleanup, [*FORWARDER, "run", "-c", "forwarder.yaml", "runs"], cwd=folder)
    wait_until(lambda: get(f"{url}/readyz"), forwarder, "the forwarder to start")
    say(f"1. Three trials are training. Watch their curves at {url}/ and their logs here:")
    trials = [start_trial(cleanup, runs, name, pause) for name in LEARNING_RATES]
    finished = [trial.wait() for trial in trials].count(0)
    wait_until(lambda: all_have_ended(url), forwarder, "the trials to end")
    records = folder / "records.jsonl"
    wait_until(lambda: records.read_text().count("finished") == finished, forwarder, "the logs")
    show_results(folder, url)
    if stay:
        say(f"Open the trials page at {url}/ and press Ctrl-C when you are done.")
        forwarder.wait()
        return
    python, script = (os.path.relpath(path) for path in (sys.executable, __file__))
    say("That was the demo. To look around the trials page, run it again and leave it open:")
    print(f"    {python} {script} --stay    # then open http://127.0.0.1:{USUAL_PORT}/")
    print("For your own logs, event files or Ray Tune results:")
    print(f"    {python} -m forwarder run PATH --metric loss")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stay", action="store_true", help="serve the trials page until Ctrl-C")
    parser.add_argument("--pause", type=float, default=0.22, help="seconds after each epoch")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        demo(cleanup, args.pause, args.stay)


if __name__ == "__main__":
    main()
