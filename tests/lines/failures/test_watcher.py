import msgspec
import pytest

from forwarder.lines.decoder import LineDecoder
from forwarder.lines.failures.cause import first_failure, was_stopped
from forwarder.lines.failures.exits import exit_failure
from forwarder.lines.failures.watcher import FailureWatcher, WatcherState
from forwarder.lines.metrics.request import MetricRequest
from forwarder.model import Origin
from tests.support.crash_cases import RUNS

SECOND = 10**9
NOW = 1_800_000_000 * SECOND
CRASH = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    f()\nOSError: gone\n'
BAR = "\rEpoch 1:  50%|█████     | 2/4 [00:00<00:00,  7.00it/s, loss=2.9]\n"


def failures_in(*pieces, names=("loss",), pause=0):
    """The watcher starts again from its saved state before each piece."""
    decoder = LineDecoder(Origin(source="x"), MetricRequest(names), lambda *_: None)
    state, now = WatcherState(), NOW
    for piece in (*pieces, None):
        watcher = FailureWatcher(
            msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=WatcherState)
        )
        data = piece.encode() if isinstance(piece, str) else piece
        watcher.watch(decoder.finish(now) if piece is None else decoder.feed(data, now))
        state, now = watcher.state, now + pause * SECOND
    return state.failures


def cause_in(*pieces, exit_code=None, **options):
    failures = failures_in(*pieces, **options)
    if exit_code:
        failures.append(exit_failure("test", exit_code, None))
    verdict = None if was_stopped(failures) else first_failure({"": failures})
    return verdict and msgspec.to_builtins(verdict.cause)


@pytest.mark.parametrize("names", [(), ("loss",), ("*",)])
@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_each_log_has_its_cause_whole_and_line_by_line(run, names):
    run.check(cause_in(run.container_log, names=names))
    run.check(cause_in(run.plain_log, names=names))
    if names == ("loss",):
        run.check(cause_in(*run.plain_log.splitlines(keepends=True), names=names))


@pytest.mark.parametrize(
    "after",
    [
        BAR,
        "wandb: Run summary:\nwandb: epoch 3\nwandb:  loss 0.5\n",
        "INFO saving a checkpoint at step 7\n",
        "final loss=0.4\n",
        f"{'':31}0:00:01{'':17}0.031 loss: 0.065\n",
        f"{'':63}train_loss: 0.031\n{'':63}loss: 0.049  \n",
        "[rank0]:[W105 10:00:02.1 ProcessGroupNCCL.cpp:1524] Warning: not destroyed\n",
        "INFO bye\n",
    ],
)
def test_what_a_dying_run_prints_last_changes_nothing(after):
    for pieces in (CRASH + after,), (CRASH, after):
        assert cause_in("step=1 loss=1\n", *pieces)["summary"] == "OSError: gone"


@pytest.mark.parametrize(
    "after", ["step=2 loss=0.5\n", "loss=0.5\n", "Epoch 2/3\n", '{"step": 2}\n', BAR * 9]
)
def test_later_progress_takes_a_failure_back(after):
    assert cause_in(CRASH + after) is None
    assert cause_in(CRASH, after) is None
    assert cause_in(CRASH + after + CRASH.replace("gone", "again"))["summary"] == "OSError: again"


def test_a_bar_that_draws_on_long_after_a_crash_is_progress():
    assert cause_in(CRASH + "INFO starting\n", BAR, pause=60) is None


def test_a_second_try_in_the_same_log_speaks_for_it():
    assert (
        cause_in(CRASH, "INFO starting\n", CRASH.replace("gone", "again"))["summary"]
        == "OSError: again"
    )
    [job] = [run.plain_log for run in RUNS if run.name == "torchrun_kill"]
    assert cause_in(job, "step=1 loss=1\n", CRASH)["summary"] == "OSError: gone"


def test_an_exit_code_makes_a_logged_error_the_cause_unless_the_run_went_on():
    logged = "ERROR:root:training failed\n" + CRASH + "INFO bye\n"
    assert cause_in(logged) is None
    assert cause_in(logged, exit_code=1)["summary"] == "OSError: gone"
    assert cause_in(logged + "step=2 loss=1\n", exit_code=1)["kind"] == "exit_code"
    assert cause_in(logged, exit_code=137)["kind"] == "signal"


def test_the_first_rank_to_fail_is_found_among_hundreds_of_echoes():
    def of_rank(rank, error):
        return "".join(
            f"[rank{rank}]: {line}\n" for line in CRASH.replace("OSError: gone", error).splitlines()
        )

    echoes = [
        of_rank(n, "RuntimeError: Connection closed by peer [10.0.0.1]:1") for n in range(300)
    ]
    for place in 0, 5, 300:
        cause = cause_in(
            "".join([*echoes[:place], of_rank(777, "ValueError: bad"), *echoes[place:]])
        )
        assert (cause["summary"], cause["rank"]) == ("ValueError: bad", 777)
    assert cause_in("".join(echoes))["rank"] is None
    assert len(msgspec.msgpack.encode(failures_in("".join(echoes)))) < 50_000
