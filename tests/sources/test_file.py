import gzip
import shutil

import pytest

from tests.support.batches import append
from tests.support.process import read_jsonl
from tests.support.programs import wait_for
from tests.support.stepped import Stepped, compress

BINARY = bytes(range(256)) * 99


@pytest.fixture
def log(tmp_path):
    (tmp_path / "données").mkdir()
    return tmp_path / "données" / "app.log"


@pytest.fixture(params=["app.log", "*"])
def agent(request, tmp_path, log):
    stepped = Stepped(tmp_path, "file", path=[str(log.parent / request.param)])
    yield stepped
    stepped.crash()


def copy_and_truncate(log):
    shutil.copy(log, f"{log}.1")
    log.write_bytes(b"")


def logrotate(log):
    first = log.with_name("app.log.1")
    if first.exists():
        compress(first.rename(f"{log}.2"))
    log.rename(first)


def rename_freely(log):
    log.rename(log.with_name("app-old.log"))


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("rotate", [copy_and_truncate, logrotate, rename_freely])
def test_a_rotation_loses_and_repeats_nothing(agent, log, rotate, stopped):
    append(log, b"start\na\n")
    agent.settle()
    if stopped:
        agent.crash()
    append(log, b"unread\ncut in")
    rotate(log)
    append(log, b" two\nstart\nlonger than the old file was\n")
    if stopped:
        agent.start()
    expected = ["start", "a", "unread", "cut in two", "start", "longer than the old file was"]
    assert agent.settle() == expected
    agent.restart()
    assert (agent.settle(), agent.lost()) == (expected, {})


@pytest.mark.parametrize("step", ["settle", "restart", "notice"])
def test_numbered_rotations_that_shift_and_are_compressed_are_known_again(agent, log, step):
    append(log, b"header\n")
    agent.settle()
    for line in b"a\n", b"b\n":
        append(log, line)
        logrotate(log)
        append(log, b"header\n")
        getattr(agent, step)()
    assert agent.settle() == ["header", "a", "header", "b", "header"]


def test_a_copy_seen_before_the_truncation_is_not_read_twice(agent, log):
    append(log, b"a\n")
    agent.settle()
    shutil.copy(log, f"{log}.1")
    agent.settle()
    log.write_bytes(b"b\n")
    assert agent.settle() == ["a", "b"]


def test_a_file_replaced_by_a_longer_copy_gives_only_its_new_lines(agent, log, tmp_path):
    append(log, b"a\n")
    agent.settle()
    (tmp_path / "upload").write_bytes(b"a\nb\n")
    (tmp_path / "upload").replace(log)
    assert agent.settle() == ["a", "b"]


def test_a_file_written_afresh_is_read_from_its_start(agent, log):
    append(log, b"first run\n")
    agent.settle()
    log.write_bytes(b"other run\n")
    assert agent.settle() == ["first run", "other run"]


def test_old_rotations_are_read_only_if_the_path_names_them(agent, log):
    append(log.with_name("app.log.2"), b"older\n")
    compress(log.with_name("app.log.2"))
    append(log.with_name("app.log.1"), b"old\n")
    append(log, b"new\n")
    named = agent.source_config["path"][0].endswith("*")
    assert agent.settle() == (["older", "old", "new"] if named else ["new"])


def test_a_binary_file_is_left_out_with_a_warning(forwarder, log):
    log.with_name("model.pt").write_bytes(bytes(range(256)) * 4)
    log.with_name("caf\udce9.log").write_bytes("loss=1\r\n".encode("utf-16"))
    agent = forwarder(
        sources={"notes": {"type": "file", "path": log.parent}}, metrics={"names": "loss"}
    )
    assert "model.pt is not text" in agent.once().stderr
    [line] = read_jsonl(agent.folder / "logs.jsonl")
    assert (line["tag"], line["record"]) == (
        "file.notes.caf\ufffd.log",
        {"message": "loss=1", "severity": "INFO"},
    )
    assert [(s["name"], s["source"], s["run"]) for s in agent.samples()] == [
        ("loss", "notes", None)
    ]


def test_files_are_found_while_running_but_never_our_own_output(forwarder, tmp_path):
    agent = forwarder(sources={"all": {"type": "file", "path": f"{tmp_path}/**/*.jsonl"}}).start()
    for number in 1, 2:
        (tmp_path / f"run{number}").mkdir()
        (tmp_path / f"run{number}" / "out.jsonl").write_text(f'{{"message": "m{number}"}}\n')
        wait_for(lambda number=number: f"m{number}" in agent.messages())
    agent.stop()
    assert agent.messages() == ["m1", "m2"]


def test_lines_written_copied_and_truncated_between_two_looks_are_read_from_the_copy(agent, log):
    log.touch()
    agent.settle()
    append(log, b"a\n")
    copy_and_truncate(log)
    append(log, b"b\n")
    assert agent.settle() == ["a", "b"]


def follow(tmp_path, pattern):
    return Stepped(tmp_path, "file", path=[str(tmp_path / pattern)], names=["loss"])


def test_files_that_only_look_like_rotations_are_separate_logs(tmp_path):
    agent = follow(tmp_path, "workerlog.*")
    append(tmp_path / "workerlog.1", b"loss=0.")
    append(tmp_path / "workerlog.0", b"rank 0\n")
    agent.settle()
    agent.restart()
    append(tmp_path / "workerlog.1", b"25\n")
    assert agent.settle() == ["rank 0", "loss=0.25"]
    assert [batch.origin.tag for batch in agent.sinks["logs"].batches] == [
        "file.in.workerlog.0",
        "file.in.workerlog.1",
    ]


def test_a_log_that_is_born_and_rotated_while_we_are_stopped_is_read_whole(agent, log):
    agent.settle()
    agent.crash()
    append(log, b"one\n")
    logrotate(log)
    append(log, b"two\n")
    agent.start()
    assert agent.settle() == ["one", "two"]


@pytest.mark.parametrize("deleted", [False, True])
def test_a_new_run_does_not_continue_the_old_runs_unfinished_line(agent, log, deleted):
    append(log, b"first run\nloss=0.")
    agent.settle()
    if deleted:
        log.unlink()
    log.write_bytes(b"2026 second run\n")
    assert agent.settle() == ["first run", "loss=0.", "2026 second run"]


@pytest.mark.parametrize("step", ["notice", "restart"])
def test_a_linked_or_renamed_folder_repeats_nothing(tmp_path, step):
    (run := tmp_path / "runs" / "run3").mkdir(parents=True)
    append(run / "metrics.log", b"loss=1\n")
    run.with_name("latest").symlink_to("run3")
    (run / "up").symlink_to("..")
    agent = follow(tmp_path, "runs/**/metrics.log")
    agent.settle()
    assert [batch.origin.tag for batch in agent.sinks["logs"].batches] == [
        "file.in.run3.metrics.log"
    ]
    append(run.rename(run.with_name("best")) / "metrics.log", b"loss=2\n")
    getattr(agent, step)()
    assert agent.settle() == ["loss=1", "loss=2"]


def test_an_archive_and_a_checkpoint_that_starts_empty_are_not_text(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "model.tar.gz").write_bytes(gzip.compress(BINARY))
    (tmp_path / "run" / "model.pt").touch()
    agent = follow(tmp_path, "run")
    agent.settle()
    append(tmp_path / "run" / "model.pt", BINARY)
    assert agent.settle() == []
    assert agent.context.stats.warnings == {"not_text": 2}


@pytest.fixture(params=["found empty", "found binary", "restarted"])
def binary_log(request, agent, log):
    if request.param != "found binary":
        log.touch()
        agent.settle()
    append(log, BINARY)
    assert agent.settle() == []
    if request.param == "restarted":
        agent.restart()
        assert agent.settle() == []
    starts = 2 if request.param == "restarted" else 1
    assert agent.context.stats.warnings.pop("not_text") == starts
    return log


@pytest.mark.parametrize("first_line", ["a", "a" * 5000], ids=["short", "long"])
@pytest.mark.parametrize("how", ["overwritten", "deleted", "renamed", "copied"])
def test_a_log_that_was_not_text_is_read_once_it_is_written_afresh(
    agent, binary_log, how, first_line
):
    append(binary_log, BINARY)
    if how == "deleted":
        binary_log.unlink()
    elif how == "renamed":
        binary_log.rename(f"{binary_log}.1")
    elif how == "copied":
        shutil.copy(binary_log, f"{binary_log}.1")
    binary_log.write_text(f"{first_line}\nb\n")
    assert agent.settle() == [first_line, "b"]
    assert (agent.context.stats.warnings, agent.lost()) == ({}, {})
    append(binary_log, b"c\n")
    agent.restart()
    assert agent.settle() == [first_line, "b", "c"]


@pytest.mark.parametrize(
    "start", [b"", b"PK\x03\x04", bytes(1 << 16), b"\x18\0\0\0" + b"a: 1\n" * 999], ids=len
)
def test_a_checkpoint_that_is_saved_again_does_not_pass_for_text(agent, binary_log, start):
    binary_log.write_bytes(start)
    agent.settle()
    binary_log.write_bytes(BINARY * 4)
    assert agent.settle() == []
    assert not agent.context.stats.warnings


@pytest.mark.parametrize("found_empty", [False, True])
def test_a_log_that_starts_with_control_codes_is_read_whole_once_it_grows(agent, log, found_empty):
    if found_empty:
        log.touch()
        agent.settle()
    append(log, b"\1\2\3\4\5 start\nhalf a li")
    assert agent.settle() == []
    append(log, b"ne\n" + b"more\n" * 200)
    assert agent.settle() == ["\1\2\3\4\5 start", "half a line"] + ["more"] * 200


@pytest.mark.parametrize("count", [1, 1000])
def test_a_line_read_between_the_copy_and_the_truncation_repeats_nothing(agent, log, count):
    lines = [f"line {number}" for number in range(count)]
    append(log, "".join(f"{line}\n" for line in lines).encode())
    agent.settle()
    shutil.copy(log, f"{log}.1")
    append(log, b"between\n")
    agent.settle()
    log.write_bytes(b"after\n")
    assert (agent.settle(), agent.lost()) == ([*lines, "between", "after"], {})


@pytest.mark.parametrize(("path", "status"), [("typo.log", 1), ("typo/*.log", 1), ("*.log", 0)])
def test_once_fails_on_a_name_that_does_not_exist_but_not_on_an_empty_folder(
    forwarder, tmp_path, path, status
):
    agent = forwarder(sources={"notes": {"type": "file", "path": tmp_path / path}})
    assert "no file matches" in agent.once(status=status).stderr


def test_a_link_that_cannot_be_followed_hides_no_other_file(tmp_path):
    (run := tmp_path / "runs" / "run1").mkdir(parents=True)
    append(run / "train.log", b"a\n")
    append(run.with_name("sweep.log"), b"b\n")
    run.with_name("latest").symlink_to("latest")
    assert sorted(follow(tmp_path, "runs").settle()) == ["a", "b"]
