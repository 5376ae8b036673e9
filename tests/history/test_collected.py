"""What each format gives, through `collect`."""

import gzip
import json
import shutil

import pytest
import yaml

from forwarder.history import trainer_state
from tests.cli.collect.conftest import collect  # noqa: F401
from tests.support.process import cli
from tests.support.programs import CASES

# ruff: noqa: F811

FILES = CASES / "training" / "files"
EXPECTED = yaml.safe_load((FILES / "expected.yaml").read_text())
STATE = (FILES / "hf" / "trainer_state.json").read_text()
CLEAN = "epoch,loss,val_loss\n0,1234.5,\n1,0.25,1.125\n"
ROWS = [["loss", 1234.5, 0], ["loss", 0.25, 1], ["val_loss", 1.125, 1]]


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


@pytest.mark.parametrize("framework", EXPECTED)
@pytest.mark.parametrize("given", ["folder", "file", "gzipped"])
def test_a_real_file_gives_its_samples(collect, tmp_path, framework, given):
    path = FILES / framework
    if given != "folder":
        (path,) = (each for each in path.rglob("*") if each.is_file())
    if given == "gzipped":
        path = write(tmp_path / "copy.gz", gzip.compress(path.read_bytes()))
    result = collect(path, metrics=EXPECTED[framework]["metrics"])
    assert (sorted(result.rows), result.log) == (sorted(EXPECTED[framework]["samples"]), "")


def test_a_pipe_is_known_by_its_content():
    printed = cli("collect", "-", "--format", "jsonl", input=CLEAN).stdout.splitlines()
    assert [[s["name"], s["value"], s["step"]] for s in map(json.loads, printed)] == ROWS


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'epoch,loss,val_loss\n0,"1234,5",\n1,"0,25","1,125"\n',
    "German groups": "epoch;loss;val_loss\n0;1.234,5;\n1;0,25;1,125\n",
    "English groups": 'epoch,loss,val_loss\n0,"1,234.5",\n1,0.25,1.125\n',
    "French groups": "epoch;loss;val_loss\n0;1\u202f234,5;\n1;2,5E-01;1,125\n",
    "tabs": CLEAN.replace(",", "\t"),
    "title": f"Results, first run,\n,,\n\n{CLEAN}",
    "title that has a step": f"Loss for each epoch,,\n{CLEAN}",
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "short rows": CLEAN.replace(",\n", "\n"),
    "NA": CLEAN.replace(",\n", ",NA\n"),
    "padding": CLEAN.replace(",", " ,   "),
    "capitals": CLEAN.replace("epoch", "Epoch"),
    "pandas' index": ",epoch,loss,val_loss\n0,0.0,1234.5,\n1,1.0,0.25,1.125\n",
    "a column of times": "time,epoch,loss,val_loss\n10:00,0,1234.5,\n10:01,1,0.25,1.125\n",
    "a column of notes": "epoch,loss,val_loss,notes\n0,1234.5,,warming up\n1,0.25,1.125,\n",
    "joined files": "epoch,loss\n0,1234.5\nepoch,loss,val_loss\n1,0.25,1.125\n",
    "no last line end": CLEAN.rstrip(),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(collect, tmp_path, form):
    write(tmp_path / "run" / "history.csv", SAVED[form])
    result = collect(tmp_path)
    assert (result.rows, result.log) == (ROWS, "")


@pytest.mark.parametrize(
    ("text", "rows", "message"),
    [
        ("epoch;loss\n0;1,234\n", [], "line 2: `1,234` in the column `loss` may have a decimal"),
        ("epoch,loss\n0,0,5\n1,2\n", [["loss", 2, 1]], "line 2 has 3 cells for 2 columns"),
        ("epoch,accuracy\n0,87%\n", [], "`87%` in the column `accuracy` is not a plain number"),
        ("epoch,loss\n0,1\nMean,1\n", [["loss", 1, 0]], "line 3 is skipped, as its epoch `Mean`"),
        ("epoch,loss,lr\n0,1,2\n1,0.9", [["loss", 1, 0], ["lr", 2, 0]], "it may be cut"),
        ("epoch,loss,loss,lr\n0,1,2,3\n", [["lr", 3, 0]], "two columns `loss`"),
        (f"epoch,loss\n0,1\n1,{'9' * 300_000}\n2,3\n", [["loss", 1, 0], ["loss", 3, 2]], "128 KiB"),
        ("epoch,loss\n0,#DIV/0!\n1,2\n", [["loss", 2, 1]], "`#DIV/0!` in the column `loss`"),
        ("epoch,loss\n(n),(nats)\n1,2\n", [["loss", 2, 1]], "line 2 is skipped"),
    ],
    ids=["1,234", "bare comma", "percent", "footer", "cut", "same name", "long", "error", "units"],
)
def test_what_is_in_doubt_is_skipped_with_its_line_and_cause(
    collect, tmp_path, text, rows, message
):
    write(tmp_path / "history.csv", text)
    result = collect(tmp_path)
    assert result.rows == rows
    assert message in result.log


def test_a_table_with_no_header_is_refused(collect, tmp_path):
    assert "is a header; give it one" in collect(write(tmp_path / "a.csv", "0,1\n"), status=1).error


def test_rows_of_several_curves_are_kept_apart(collect, tmp_path):
    write(tmp_path / "log.csv", "epoch,split,loss\n0,train,1\n0,val,2\n")
    assert collect(tmp_path).rows == [["train/loss", 1, 0], ["val/loss", 2, 0]]
    long = write(tmp_path / "long.csv", "step,name,value\n3,loss,1\n3,lr,2\n")
    assert collect(long).rows == [["loss", 1, 3], ["lr", 2, 3]]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("tag,step,value\nepoch,1,0\nloss,2,4\n", [["epoch", 0, 1], ["loss", 4, 2]]),
        ("name,value\nepoch,3\nloss,4\n", [["epoch", 3, None], ["loss", 4, None]]),
        ("split,unit,step,loss\ntrain,iter,1,5\n", [["train/loss", 5, 1]]),
        ("epoch,loss\n0,5\nepoch,0\n1,4\n", [["loss", 5, 0], ["loss", 4, 1]]),
    ],
    ids=["a tag", "no steps", "a label", "a footer"],
)
def test_a_row_that_names_a_step_is_no_new_header(collect, tmp_path, text, rows):
    assert collect(write(tmp_path / "a.csv", text)).rows == rows


DATA_SETS = {
    "iris.csv": "sepal_length,sepal_width,species\n5.1,3.5,setosa\n",
    "claims.csv": "id,cont1,loss\n1,0.72,2213.18\n",
    "payments.csv": "step,type,amount,isFraud\n1,PAYMENT,9839.64,0\n",
    "network.csv": "epoch,packet_loss,latency\n1767607200,0.01,20\n",
    "walking.csv": "step,acc_x,acc_y,acc_z\n1,0.1,0.2,9.8\n",
    "features.csv": "epoch,f1,f2,f3\n1,0.1,0.2,0.3\n",
    "sleep.csv": "epoch,loss,label\n1,0.1,2\n",
    "results.csv": "optimizer,lr,epoch,loss\nadam,0.1,10,0.5\n",
    "history.csv": "date,open,close\n2026-01-05,1,2\n",
    "progress.csv": "loss,epoch,training_iteration\n0.5,1,1\n",
    ".ipynb_checkpoints/history-checkpoint.csv": CLEAN,
}


def test_a_data_set_in_the_folder_is_no_history_unless_it_is_named(collect, tmp_path):
    for name, text in DATA_SETS.items():
        write(tmp_path / name, text)
    assert collect(tmp_path).rows == []
    assert collect(tmp_path / "claims.csv", metrics=["loss"]).rows == [["loss", 2213.18, None]]


def test_tables_in_one_folder_are_runs_of_their_own(collect, tmp_path):
    for name in ("a/any.csv", "b/one.csv", "b/two.csv", "c/training.log", "top.csv"):
        write(tmp_path / name, "epoch,loss\n0,1\n")
    assert [s["run"] for s in collect(tmp_path).samples] == ["a", "b/one", "b/two", "c", "top"]


def test_lightnings_table_is_left_where_its_event_file_has_the_same(collect, tmp_path):
    shutil.copytree(FILES / "lightning-crashed", tmp_path, dirs_exist_ok=True)
    from_events = collect(tmp_path).rows
    shutil.copytree(FILES / "lightning", tmp_path, dirs_exist_ok=True)
    write(tmp_path / "version_0" / "hparams.yaml", "lr: 0.1\n")
    assert collect(tmp_path).rows == from_events


def test_the_copies_in_checkpoints_repeat_nothing(collect, tmp_path):
    state = json.loads(STATE)
    copies = [write(tmp_path / "out/checkpoint-16/trainer_state.json", STATE)]
    del state["log_history"][3:]
    copies += [write(tmp_path / "out/checkpoint-8/trainer_state.json", json.dumps(state, indent=2))]
    write(tmp_path / "out/checkpoint-24/trainer_state.json", STATE[:900].ljust(3000))  # killed
    for given in ([tmp_path], copies):
        result = collect(*given, metrics=EXPECTED["hf"]["metrics"])
        assert result.rows == EXPECTED["hf"]["samples"]
    assert {sample["run"] for sample in collect(tmp_path).samples} == {"out"}


def test_a_long_history_with_nan_is_read_whole(collect, tmp_path):
    entries = [{"loss": float("nan"), "epoch": n / 9, "step": n} for n in range(6000)]
    write(tmp_path / "trainer_state.json", json.dumps({"log_history": entries}, indent=2))
    assert collect(tmp_path).rows == [["loss", "NaN", n] for n in range(6000)]


def test_a_state_that_is_cut_or_too_large_is_named(collect, tmp_path, monkeypatch):
    path = write(tmp_path / "trainer_state.json", STATE[:700])
    assert "is not whole JSON" in collect(tmp_path, status=1).error
    monkeypatch.setattr(trainer_state, "MAX_SIZE", 100)
    assert "it is over" in collect(path, status=1).error
