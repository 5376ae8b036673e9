import csv
import gzip
import io
import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from forwarder.cli.collect import progress
from tests.support import event_files
from tests.support.batches import cri
from tests.support.katib_server import KatibServer
from tests.support.process import COMMAND, cli
from tests.support.programs import CASES

KERAS, TORCH = CASES / "events/keras", CASES / "events/torch"


@pytest.fixture
def log(tmp_path):
    (tmp_path / "train.log").write_text("step=1 loss=0.5 acc=0.1\nstep=2 loss=nan acc=0.9\n")
    return tmp_path / "train.log"


@pytest.fixture
def katib():
    with KatibServer() as server:
        yield server


@pytest.mark.parametrize(
    ("folder", "name", "expected"),
    [
        (TORCH, "train/loss", {(".", "train/loss")}),
        (TORCH, "train/*", {(".", "train/loss"), (".", "train/loss_aux")}),
        (KERAS, "epoch_loss", {("train", "epoch_loss"), ("validation", "epoch_loss")}),
        (KERAS, "validation/epoch_loss", {("validation", "epoch_loss")}),
        (KERAS, "val*/epoch_l*", {("validation", "epoch_loss")}),
        (KERAS / "train", "train/epoch_loss", {(".", "epoch_loss")}),
    ],
)
def test_a_name_is_a_tag_or_a_tag_in_a_run(collect, folder, name, expected):
    assert {(s["run"], s["name"]) for s in collect(folder, metrics=[name]).samples} == expected


def test_a_name_that_is_never_found_fails_with_the_names_that_were_seen(collect):
    result = collect(TORCH, metrics=["val/accuracy", "loss"], status=1)
    assert len(result.samples) == 3
    assert result.error.startswith("`loss` was never found")
    assert "train/loss, train/loss_aux, val/accuracy" in result.error


def test_the_names_of_a_sweep_are_listed_once_with_their_splits(collect, tmp_path):
    for run in "abc":
        shutil.copytree(TORCH, tmp_path / run / "version_0")
        shutil.copytree(KERAS, tmp_path / run / "keras")
    error = collect(tmp_path, metrics=["los"], status=1).error
    seen = error.partition("were seen: ")[2].partition(". Check")[0].split(", ")
    assert {"train/loss", "val/accuracy", "validation/epoch_loss"} <= set(seen)
    assert not [name for name in seen if "version_0" in name or "keras" in name]


def test_names_late_in_a_log_are_seen_after_another_metric_was_found(collect, tmp_path):
    (tmp_path / "a.log").write_text("loss=1\n" + "waiting\n" * 40_000 + "val_accuracy=0.9\n")
    assert "val_accuracy" in collect(tmp_path, metrics=["loss", "val_acc"], status=1).error


def test_a_pattern_gives_a_further_form_with_its_step(collect, tmp_path):
    (tmp_path / "a.log").write_text("#7 gain ~ 0.5\n#8 cost ~ 2\nloss=1\n")
    patterns = [r"#(?P<step>\d+) (\w+) ~ (\S+)"]
    assert collect(tmp_path, patterns=patterns).rows == [["gain", 0.5, 7], ["cost", 2, 8]]
    both = collect(tmp_path, metrics=["gain", "loss"], patterns=patterns)
    assert both.rows == [["gain", 0.5, 7], ["loss", 1, None]]


def test_a_sample_has_the_rank_that_printed_it(collect, tmp_path):
    (tmp_path / "a.log").write_text("[rank1]: loss=0.5\nloss=0.4\n")
    assert [sample.get("rank") for sample in collect(tmp_path).samples] == [1, None]


def test_input_with_no_metrics_says_so_and_what_was_passed_over(collect, tmp_path):
    (tmp_path / "metrics.dat").write_text("loss=1\n")
    result = collect(tmp_path, format="table")
    assert result.out == ""
    assert "no metrics were found" in result.log and "passed over (1)" in result.log


def test_the_table_lines_up_and_spells_out_what_would_steer_a_terminal(collect, tmp_path):
    (tmp_path / "events.out.tfevents.1").write_bytes(
        event_files.losses(1, tag="损失") + event_files.losses(20, tag="a\x07\n[red]\x1b[2J")
    )
    (tmp_path / "x").mkdir()
    (tmp_path / "events.out.tfevents.1").rename(tmp_path / "x/events.out.tfevents.1")
    assert collect(tmp_path, format="table").out.splitlines() == [
        "TIME                      FROM  NAME          STEP  VALUE",
        "2026-01-05T10:00:01.000Z  x     损失             1  1.0",
        "2026-01-05T10:00:20.000Z  x     a\\x07\\n[red]    20  20.0",
    ]


def test_the_table_tells_the_ranks_of_one_log_apart(collect, tmp_path):
    (tmp_path / "a.log").write_text("[rank0]: loss=5\n[rank1]: loss=7\nloss=6\n")
    lines = collect(tmp_path, format="table").out.splitlines()[1:]
    assert [line.split("  ")[1] for line in lines] == ["a.log (rank 0)", "a.log (rank 1)", "a.log"]


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(collect, tmp_path):
    line = json.dumps({"=1+1": -1.5, "@x": 1, 'a,"b"': float("-inf"), "step": 3})
    (tmp_path / "-a.log").write_text(line)
    rows = list(csv.DictReader(io.StringIO(collect(tmp_path, format="csv").out)))
    assert [(row["name"], row["value"]) for row in rows] == [
        ("'=1+1", "-1.5"),
        ("'@x", "1.0"),
        ('a,"b"', "-Infinity"),
    ]
    assert {(row["step"], row["run"], row["file"]) for row in rows} == {
        ("3", "", str(tmp_path / "-a.log"))
    }


def test_katib_gets_each_finite_value_once_however_often_it_runs(collect, log, katib):
    for _ in range(2):
        result = collect(log, metrics=["acc", "loss"], katib=katib.address, trial="t")
        assert len(result.samples) == 4
        assert (katib.values("t", "acc"), katib.values("t", "loss")) == (["0.1", "0.9"], ["0.5"])


def test_katib_gets_the_times_of_lines_that_have_them(collect, log, katib):
    log.write_bytes(cri("loss=1"))
    collect(log, metrics=["loss"], katib=katib.address, trial="t")
    assert katib.rows("t")[0][0].isoformat() == "2026-01-05T10:00:00.123456+00:00"


@pytest.mark.parametrize("name", ["validation/epoch_loss", "validation/epoch_l"])
def test_what_is_printed_is_what_katib_gets_also_by_its_prefix_rule(collect, katib, name):
    result = collect(KERAS, metrics=[name], katib=katib.address, trial="t")
    assert [each["run"] for each in result.samples] == ["validation"] * 3
    assert list(map(float, katib.values("t", name))) == result.values


def test_an_objective_that_is_never_found_is_unavailable(collect, log, katib):
    collect(log, metrics=["f1", "acc"], katib=katib.address, trial="t", status=1)
    assert katib.values("t", "f1") == ["unavailable"]


def test_a_path_that_cannot_be_read_does_not_make_the_objective_unavailable(collect, log, katib):
    result = collect(
        log.with_name("typo"), metrics=["f1"], katib=katib.address, trial="t", status=2
    )
    assert (katib.table, "nothing was sent to Katib" in result.error) == ([], True)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"katib": "127.0.0.1:1", "metrics": ["a"]}, "give both"),
        ({"trial": "t", "metrics": ["a"]}, "give both"),
        ({"katib": "127.0.0.1:1", "trial": "t"}, "needs --metric"),
        ({"katib": "127.0.0.1:1", "trial": "t", "metrics": ["a*"]}, "in full"),
        ({"katib": "no port", "trial": "t", "metrics": ["a"]}, "HOST:PORT"),
        ({"metrics": [""]}, "is empty"),
        ({"patterns": ["("]}, "--pattern: '(' is not an RE2 expression"),
        ({"patterns": [r"(?P<step>\d+) (\S+)"]}, "needs two groups"),
        ({"patterns": ["(a)(b)"] * 17}, "at most 16"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_read(collect, log, options, advice):
    result = collect(log, status=2, **options)
    assert (result.out, advice in result.error) == ("", True)


def test_the_command_reads_gzipped_events_from_stdin_and_exits_by_what_it_found():
    data = gzip.compress(event_files.losses(1, 2))
    result = cli(
        "collect", "-", "--metric=loss", "--metric=f1", "--format=jsonl", input=data, encoding=None
    )
    samples = list(map(json.loads, result.stdout.splitlines()))
    assert [(each["source"], each["value"]) for each in samples] == [("-", 1), ("-", 2)]
    assert (result.returncode, b"`f1` was never found" in result.stderr) == (1, True)


def test_rows_of_a_pipe_appear_at_once_and_a_reader_that_leaves_is_no_error():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "collect", "/dev/stdin"], bufsize=0, **pipes) as process:
        process.stdin.write(b"loss=1\n")
        assert process.stdout.readline().startswith(b"TIME")
        assert process.stdout.readline().endswith(b" 1.0\n")
        process.stdout.close()
        process.stdin.write(b"loss=2\n")
        process.stdin.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(("wait", "shown"), [(0, True), (60, False)])
def test_a_terminal_shows_a_bar_only_for_long_work(collect, log, monkeypatch, wait, shown):
    screen, terminal = pty.openpty()
    monkeypatch.setattr(progress, "APPEARS_AFTER", wait)
    monkeypatch.setenv("TERM", "xterm")
    with open(terminal, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", stderr)
        assert len(collect(log).samples) == 4
        print("end", file=stderr, flush=True)
        drawn = b""
        while b"end" not in drawn:
            drawn += os.read(screen, 65536)
    os.close(screen)
    assert (b"Reading" in drawn and b"100%" in drawn) == shown


def test_a_full_disk_under_the_output_is_named(log):
    command = [sys.executable, "-m", "forwarder", "collect", log]
    with open("/dev/full", "wb") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        "Error: cannot write to standard output: No space left on device; "
        "check where it is redirected"
    ]


def test_several_missing_names_are_given_together(collect, log):
    assert "`a`, `b` were never found" in collect(log, metrics=["a", "b"], status=1).error


def test_katib_gets_a_historys_values_only_where_no_line_has_its_own_form(collect, tmp_path):
    (tmp_path / "history.csv").write_text("epoch,accuracy,loss\n0,0.1,3\n1,0.2,2\n")
    (tmp_path / "train.log").write_text("accuracy=0.9\n")
    with KatibServer() as server:
        for _ in range(2):
            collect(tmp_path, metrics=["accuracy", "loss"], katib=server.address, trial="t")
        assert (server.values("t", "accuracy"), server.values("t", "loss")) == (["0.9"], ["3", "2"])
