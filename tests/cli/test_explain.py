import gzip

import pytest
from click.testing import CliRunner

from forwarder.cli.explain import command
from forwarder.errors import ForwarderError
from tests.support.batches import cri
from tests.support.crash_cases import RUNS
from tests.support.programs import CASES


@pytest.fixture
def explain(tmp_path):
    def run(data, *options):
        (path := tmp_path / "train.log").write_bytes(data)
        return CliRunner().invoke(command, [str(path), *options], catch_exceptions=False).output

    return run


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (["oops"], "ERROR, since it is on stderr, and shows no level"),
        (["[rank1]: W0105 10:00:00.1 7 a.cc:3] x"], "WARNING, since it has a marker: glog; rank 1"),
        (['{"lvl": "debug"}'], "DEBUG, since it is JSON, and 'lvl' gives its level"),
        (["INFO Net(", "  fc"], "INFO, since it continues the message above"),
        (["\r 10%|█ | 1/10\r 20%|██| 2/10"], "INFO, since it is a progress bar"),
        (["panic: x", "", "goroutine 1 [running]:"], "3 lines, joined by the rule Go"),
        (["step=3 loss=0.5"], "sample loss = 0.5, step 3"),
        (["\x1b]0;title\x07a\x00b"], "a\\x00b"),
    ],
)
def test_it_names_the_rule_behind_each_result(explain, lines, said):
    assert said in explain(cri(*lines, stream="stderr"))


def test_it_says_why_a_metric_is_missing(explain):
    log = gzip.compress((CASES / "training/rich.log").read_bytes())
    output = explain(log, "--metric", "loss", "--metric", "acc")
    assert "loss: nothing is taken from a trace" in output
    assert "Samples: 2 loss." in output
    assert "`acc` was never found. These names were seen: accuracy" in output


def test_a_sample_stands_under_the_record_that_it_came_from(explain):
    bar = "\r 50%|█ | 1/2 [00:01<00:01, 1.0it/s, loss=2]"
    output = explain(cri("ERROR loss=1", bar, "last"), "--metric", "loss")
    order = ["ERROR loss=1", "loss = 1.0", "50%|", "loss = 2.0", "INFO      last"]
    assert sorted(order, key=output.index) == order


def test_a_config_gives_its_metrics_and_its_sources_options(explain, tmp_path):
    (config := tmp_path / "forwarder.yaml").write_text(
        "metrics: {names: [acc]}\n"
        "sources: {pods: {type: containers, stderr_severity: NOTICE}}\n"
        "sinks: {out: {type: stdout}}\n"
    )
    output = explain(cri("acc=1 loss=2", stream="stderr"), "-c", str(config))
    assert "Records: 1 NOTICE.\nSamples: 1 acc." in output


def test_a_pattern_adds_a_form(explain):
    assert "sample loss = 0.5" in explain(
        b"the loss became 0.5\n", "--pattern", r"(\w+) became (\S+)"
    )


def test_a_file_that_is_no_log_is_refused(explain):
    with pytest.raises(ForwarderError, match="holds no text log"):
        explain(next(CASES.glob("events/torch/*")).read_bytes())


def test_a_configs_processors_show_their_effect_and_no_secret_is_printed(explain, tmp_path):
    (tmp_path / "c.yaml").write_text("""
processors:
  quiet: {type: drop, match: noisy}
  access: {type: parse, format: logfmt}
  secrets: {type: redact, keys: [password]}
  web: {type: drop, match: ., include: [{namespace: web}]}
""")
    lines = cri("plain", "noisy password=hunter2 loss=0.5", "user=me password=hunter2")
    said = explain(lines, "-c", tmp_path / "c.yaml", "--metric", "loss")
    plain, noisy, parsed = said.split("\nINFO ")[1:]
    assert "processor" not in plain and "hunter2" not in said
    assert "dropped by the processor quiet" in noisy and "sample loss = 0.5" in noisy
    assert '"user": "me", "password": "[REDACTED]"' in parsed
    assert "changed by the processor access" in parsed and "processor web does not apply" in said


def test_a_crash_that_is_redacted_and_gains_a_field_is_still_the_cause(explain, tmp_path):
    (tmp_path / "c.yaml").write_text("""
processors:
  secrets: {type: redact, keys: [password]}
  site: {type: fields, set: {cluster: ml-1}}
""")
    trace = "Traceback (most recent call last):", '  File "a.py", line 1, in <module>'
    said = explain(
        cri(*trace, "ValueError: password=x", stream="stderr"), "-c", tmp_path / "c.yaml"
    )
    assert "Status: FAILED." in said and said.rstrip().endswith("ValueError: password=[REDACTED]")


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        (
            "torchrun_raise",
            "Status: FAILED.\nCause: exception on rank 1, by the rule Python traceback: ValueError: bad shard on rank 1",
        ),
        ("interrupt", "Status: STOPPED. It was interrupted or cancelled."),
        ("caught", "A log alone cannot show that a run succeeded."),
    ],
)
def test_it_ends_with_the_runs_status_and_cause(explain, name, ending):
    [run] = [run for run in RUNS if run.name == name]
    assert explain(run.plain_log).rstrip().endswith(ending)


def test_a_log_that_cannot_be_read_does_not_stop_the_others(tmp_path):
    (tmp_path / "a.log.gz").write_bytes(gzip.compress(b"loss=1\n" * 100)[:-10])
    (tmp_path / "b.log").write_text("loss=2\n")
    result = CliRunner().invoke(command, [str(tmp_path)])
    assert "sample loss = 2.0" in result.output
    assert "a.log.gz: its gzip data is cut short" in str(result.exception)
