import shutil

import pytest

from tests.support.batches import append
from tests.support.process import read_jsonl
from tests.support.programs import wait_for
from tests.support.stepped import Stepped, compress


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
