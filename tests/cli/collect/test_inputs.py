import gzip
import json
import math
import os
import shutil

import pytest

from forwarder.cli.collect import chunks
from forwarder.files import gunzip
from tests.support import event_files
from tests.support.batches import TIME, container_log, cri
from tests.support.line_cases import CONTAINERD_CASES, LINE_CASES, case_bytes, check_case
from tests.support.programs import CASES
from tests.support.ray_files import RAY_CASES, RayExperiment
from tests.support.s3 import s3_server  # noqa: F401

EVENTS = json.loads((CASES / "events/expected.json").read_text())
CONTAINERD_SAMPLES = {
    "no-newline.log": [["accuracy", 0.9, None]],
    "progress.log": [["loss", 0.3, None]],
    "progress-long.log": [["loss", 0.5, None]],
}


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def as_expected(samples):
    found = [{key: each[key] for key in ("run", "name", "step", "value")} for each in samples]
    return sorted(found, key=lambda each: (each["run"], each["name"], each["step"]))


@pytest.mark.parametrize("case", [c for c in LINE_CASES if "metrics" in c], ids=lambda c: c["name"])
@pytest.mark.parametrize("framed", [True, False], ids=["cri", "plain"])
def test_each_line_case_gives_its_samples(collect, tmp_path, case, framed):
    plain = "\n".join(line.split(" ", 2)[2] for line in case["input"])
    log = write(tmp_path / "0.log", case_bytes(case) if framed else plain)
    result = collect(log, metrics=case["metrics"])
    check_case({"samples": case["samples"]}, [], result.rows)
    assert {(each["source"], each["run"]) for each in result.samples} == {(str(log), None)}
    assert not framed or {each["time"] for each in result.samples} == {TIME}


def test_the_line_cases_about_records_give_only_their_payloads_numbers(collect, tmp_path):
    for number, case in enumerate(c for c in LINE_CASES if "metrics" not in c):
        write(tmp_path / f"{number}.log", case_bytes(case))
    assert collect(tmp_path, metrics=["loss", "lr"]).rows == [
        ["lr", 0.0003, None],
        ["loss", "NaN", None],
    ]


@pytest.mark.parametrize("name", CONTAINERD_CASES)
def test_each_file_from_a_real_node_gives_its_samples(collect, name):
    assert collect(CASES / "containerd" / name).rows == CONTAINERD_SAMPLES.get(name, [])


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("given", ["root", "files"])
def test_a_value_cut_by_a_rotation_is_one_sample_of_its_pod(collect, tmp_path, gzipped, given):
    old = (CASES / "containerd/rotation-split.old-tail.log").read_bytes()
    name = "0.log.20261225-040756" + ".gz" * gzipped
    files = [
        write(container_log(tmp_path), (CASES / "containerd/rotation-split.new.log").read_bytes()),
        write(container_log(tmp_path, name=name), gzip.compress(old) if gzipped else old),
    ]
    (sample,) = collect(*([tmp_path] if given == "root" else files)).samples
    assert (sample["name"], sample["value"]) == ("accuracy", 0.95)
    assert sample["kubernetes"] == {
        "namespace_name": "ml",
        "pod_name": "t-1",
        "pod_id": "uid-t-1",
        "container_name": "train",
    }


def test_a_containers_files_are_read_oldest_first_and_once(collect, tmp_path):
    names = ["2.log.20260101-000000.gz", "2.log.20260102-000000", "2.log", "10.log"]
    for value, name in enumerate(names):
        data = cri(f"loss={value}")
        write(container_log(tmp_path, name=name), gzip.compress(data) if ".gz" in name else data)
    write(container_log(tmp_path, name=f"{names[1]}.gz"), gzip.compress(cri("loss=1")))
    write(container_log(tmp_path, name=f"{names[1]}.tmp"), gzip.compress(cri("loss=1")))
    assert collect(tmp_path, container_log(tmp_path, name="2.log")).values == [0, 1, 2, 3]


def test_dockers_rotations_behind_the_kubelets_link_are_read(collect, tmp_path):
    def docker(text):
        return json.dumps({"log": text, "stream": "stdout", "time": TIME}) + "\n"

    write(tmp_path / "docker/id-json.log.1", docker("loss=1\n") + docker("loss=0."))
    current = write(tmp_path / "docker/id-json.log", docker("5\n"))
    container_log(tmp_path / "pods").symlink_to(current)
    samples = collect(tmp_path / "pods").samples
    assert [(s["value"], s["kubernetes"]["pod_name"]) for s in samples] == [
        (1, "t-1"),
        (0.5, "t-1"),
    ]


def test_plain_text_in_folders_that_look_like_a_pods_is_no_pod(collect, tmp_path):
    write(tmp_path / "my_exp_v1/worker/0.log", "loss=1\n")
    (sample,) = collect(tmp_path).samples
    assert ("kubernetes" in sample, sample["file"]) == (False, f"{tmp_path}/my_exp_v1/worker/0.log")


def test_numbered_logs_of_several_ranks_are_not_joined(collect, tmp_path):
    write(tmp_path / "log.0", "loss=0.5")
    write(tmp_path / "log.1", "1 loss=0.25")
    assert collect(tmp_path).values == [0.5, 0.25]


@pytest.mark.parametrize("writer", EVENTS)
def test_event_folders_give_what_tensorboard_reads(collect, writer):
    assert as_expected(collect(CASES / "events" / writer).samples) == EVENTS[writer]


@pytest.mark.parametrize("name", ["events.out.tfevents.1", "events.out.tfevents.1.gz", "copy.bin"])
def test_an_event_file_is_known_also_gzipped_or_renamed(collect, tmp_path, name):
    data = next((CASES / "events/torch").iterdir()).read_bytes()
    file = write(tmp_path / name, gzip.compress(data) if name.endswith(".gz") else data)
    assert as_expected(collect(file).samples) == EVENTS["torch"]


def test_a_damaged_event_is_reported_and_the_rest_is_read(collect, tmp_path):
    damaged = event_files.flipped(event_files.losses(2), 20)
    write(
        tmp_path / "events.out.tfevents.1", event_files.losses(1) + damaged + event_files.losses(3)
    )
    result = collect(tmp_path)
    assert result.values == [1, 3]
    assert "events.out.tfevents.1" in result.log


@pytest.mark.parametrize("state", ["finished", "running"])
def test_ray_results_count_once_although_the_event_files_repeat_them(collect, state):
    expected = []
    for file in sorted(RAY_CASES.glob(f"{state}/demo/*/result.json")):
        for result in map(json.loads, file.read_text().splitlines()):
            values = {key: result[key] for key in ("loss", "acc", "late_metric") if key in result}
            values |= {"val/loss": result["val"]["loss"], "val/top/k5": result["val"]["top"]["k5"]}
            for name, value in values.items():
                value = float(value) if math.isfinite(value) else json.dumps(value)
                expected.append((result["trial_id"], result["training_iteration"], name, value))
    samples = collect(RAY_CASES / state).samples
    assert sorted((s["run"], s["step"], s["name"], s["value"]) for s in samples) == sorted(expected)
    assert {(s["experiment"], s["trial"] == s["run"]) for s in samples} == {("demo", True)}


def test_a_ray_trials_own_event_tags_are_kept_and_what_it_prints_is_not(collect, tmp_path):
    demo = RayExperiment(tmp_path / "demo")
    demo.report("a", 1)
    write(demo.file("a", "stdout"), "loss=1\n")
    events = event_files.losses(1, tag="ray/tune/loss") + event_files.losses(5, tag="grad_norm")
    write(demo.file("a", "events.out.tfevents.1"), events)
    assert sorted(collect(tmp_path).rows) == [["grad_norm", 5, 5], ["loss", 1, 1]]


def test_one_result_file_is_a_ray_trial_and_a_cut_line_is_named(collect, tmp_path):
    original = next(RAY_CASES.glob("finished/demo/*00000*/result.json")).read_bytes()
    result = collect(write(tmp_path / "copy.json", original[:-20]), metrics=["loss"])
    assert [(s["run"], s["step"]) for s in result.samples] == [
        ("9b3fa_00000", n) for n in (1, 2, 3)
    ]
    assert "copy.json:4 is not a whole result" in result.log


@pytest.mark.parametrize("junk", [b'0.25, "done": false}', b'{"loss": 0.', b"no JSON"])
@pytest.mark.parametrize("named", ["copy/result.json", "copy"])
def test_a_result_file_with_a_damaged_first_line_is_still_rays(collect, tmp_path, junk, named):
    original = next(RAY_CASES.glob("finished/demo/*00000*/result.json")).read_bytes()
    clean = collect(write(tmp_path / "clean/result.json", original))
    write(tmp_path / "copy/result.json", junk + b"\n" + original)
    result = collect(tmp_path / named)
    assert result.rows == clean.rows != []
    assert "result.json:1 is not a whole result" in result.log


def test_a_run_of_ray_train_is_explained_unless_it_has_files_that_are_read(collect, tmp_path):
    write(tmp_path / "run/.validate_storage_marker", "")
    write(tmp_path / "run/checkpoint_manager_snapshot.json", '{"metrics": {"loss": 1}}')
    result = collect(tmp_path)
    assert (result.values, "Ray Train v2, which saves no result.json" in result.log) == ([], True)
    write(tmp_path / "run/tb/events.out.tfevents.1", event_files.losses(2))
    assert collect(tmp_path).log == ""


def test_only_the_logs_in_a_project_folder_are_read(collect, tmp_path):
    logs = ["a/metrics.json", "a/train.log", "job.o123", "nohup.out", "stdout", "größe/log.txt"]
    for name in logs:
        write(tmp_path / name, '{"loss": 1}\n')
    others = ["train.py", "config.yaml", "README.md", "Makefile", "hparams.json", "config.json"]
    for name in [*others, "requirements.txt", ".git/logs/HEAD", "venv/lib/x.txt", "data.csv"]:
        write(tmp_path / name, '{"loss": 2}\n')
    write(tmp_path / "launch", "#!/bin/sh\ntrain --loss=2\n")
    write(tmp_path / "summary.json", '{\n  "loss": 2\n}\n')
    write(tmp_path / "weights", bytes(range(256)) * 9 + b"\nloss=2\n")
    os.mkfifo(tmp_path / "pipe.log")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert sorted(each["file"] for each in collect(tmp_path).samples) == sorted(
        f"{tmp_path}/{name}" for name in logs
    )
    assert collect(tmp_path / "train.py").values == [2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_log_as_people_save_it_gives_the_clean_result(collect, tmp_path, encoding, newline):
    lines = [
        "Läufe von heute",
        "",
        "step=1 größe=0.5",
        '{"größe": 0.25, "step": 2}',
        "größe = 1e-3",
    ]
    write(tmp_path / "Läufe/训练.log", newline.join(lines).encode(encoding))
    result = collect(tmp_path)
    assert result.rows == [["größe", 0.5, 1], ["größe", 0.25, 2], ["größe", 0.001, None]]
    times = [each["time"] for each in result.samples]
    assert times == sorted(set(times))


def test_an_ambiguous_number_is_named_and_never_read_as_another(collect, tmp_path):
    result = collect(write(tmp_path / "a.log", "loss=0,31\nloss=1,234.5\nloss=2\n"))
    assert result.values == [2]
    assert "loss=0,31" in result.log and "loss=1,234.5" in result.log


def test_a_file_name_that_is_not_utf8_is_read(collect, tmp_path):
    write(tmp_path / os.fsdecode(b"caf\xe9/train.log"), "loss=1\n")
    write(tmp_path / os.fsdecode(b"caf\xe9/events.out.tfevents.1"), event_files.losses(2))
    assert [s["run"] or s["file"] for s in collect(tmp_path).samples] == [
        "caf�",
        f"{tmp_path}/caf�/train.log",
    ]


def test_joined_gzip_files_are_read_whole(collect, tmp_path):
    data = gzip.compress(b"x" * (2 * chunks._CHUNK - 8) + b"\nloss=1\n") + gzip.compress(b"loss=2")
    assert collect(write(tmp_path / "a.log.gz", data + bytes(9))).values == [1, 2]


def test_bad_files_are_named_and_stop_no_other(collect, tmp_path):
    packed = gzip.compress(b"loss=1\n" + b"".join(b"%d\n" % n for n in range(9000)))
    cut = write(tmp_path / "cut.log.gz", packed[: len(packed) // 2])
    binary = write(tmp_path / "model.pt", bytes(range(256)))
    good = write(tmp_path / "good.log", "loss=2\n")
    result = collect(cut, binary, good, status=1)
    assert result.values == [1, 2]
    assert "cut.log.gz: its gzip data is cut short" in result.error
    assert "model.pt: it is neither text nor an event file" in result.error
    result = collect(tmp_path / "typo", good, status=2)
    assert (result.values, "typo does not exist" in result.error) == ([2], True)


def test_a_number_that_damage_has_cut_is_not_read_as_a_shorter_one(collect, tmp_path):
    stored = gzip.compress(b"loss=1\nloss=0.987654\n", compresslevel=0)
    cut = write(tmp_path / "a.log.gz", stored[: stored.index(b"7654")])
    assert collect(cut, status=1).values == [1]


def test_a_gzip_bomb_is_refused(collect, tmp_path, monkeypatch):
    monkeypatch.setattr(gunzip, "RATIO_APPLIES_FROM", 1 << 20)
    bomb = write(tmp_path / "a.log.gz", gzip.compress(b" " * (20 << 20)))
    assert "expands over 900 times" in collect(bomb, status=1).error


@pytest.mark.real
def test_a_bucket_gives_what_the_same_folder_does(collect, tmp_path, s3_server):  # noqa: F811
    local = tmp_path / "local"
    shutil.copytree(CASES / "events/keras", local / "keras")
    shutil.copytree(RAY_CASES / "finished", local / "ray")
    write(container_log(local / "pods", name="0.log.20260101-000000.gz"), gzip.compress(cri("a=1")))
    write(container_log(local / "pods"), cri("a=2"))
    s3_server.put_folder("runs", local)
    url = f"{s3_server.url}/runs"
    expected = [each | {"source": url} for each in collect(local).samples]
    assert collect(url).samples == expected and len(expected) > 70
    assert collect(f"{url}/pods/ml_t-1_uid-t-1/train/0.log").values == [2]
    assert "does not exist" in collect(f"{url}/typo", status=1).error


def test_a_folder_that_is_also_named_through_a_link_is_read_once(collect, tmp_path):
    write(tmp_path / "run/events.out.tfevents.1.host", event_files.losses(1))
    write(tmp_path / "run/train.log", "loss=2\n")
    (tmp_path / "latest").symlink_to("run")
    assert collect(tmp_path / "run", tmp_path / "latest").values == [1, 2]


def test_what_rsync_and_macos_leave_beside_an_event_file_is_passed_over(collect, tmp_path):
    name = "events.out.tfevents.1.host"
    write(tmp_path / name, event_files.losses(1, 2))
    write(tmp_path / f".{name}.x1Y2z3", event_files.losses(1))
    write(tmp_path / f"._{name}", b"\0\5\x16\7\0\2\0\0Mac OS X        ")
    result = collect(tmp_path)
    assert (result.values, result.log) == ([1, 2], "")
