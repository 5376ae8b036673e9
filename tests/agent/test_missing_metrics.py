"""`forwarder run PATH --metric NAME` says when a name gives nothing."""

from forwarder.agent.missing_metrics import MissingMetrics, MissingMetricsConfig
from forwarder.plugin import Context
from tests.support.event_files import losses
from tests.support.process import cli
from tests.support.stepped import Stepped


def test_the_names_that_gave_nothing_are_told_at_the_end(tmp_path):
    (tmp_path / "my runs/a/train").mkdir(parents=True)
    (tmp_path / "my runs/a/train/events.out.tfevents.1").write_bytes(losses(1, tag="acc"))
    (tmp_path / "my runs/b.log").write_text("step=1 loss=0.5\n")
    names = ("Loss", "loss", "l*", "val_*", "acc", "train/acc")
    result = cli("run", "--once", "my runs", *(f"--metric={name}" for name in names), cwd=tmp_path)
    assert result.returncode == 0
    assert "metrics: nothing read so far has `Loss`, `val_*`. " in result.stderr
    assert "`forwarder collect 'my runs'`" in result.stderr
    assert cli("run", "--once", "my runs", "--metric=loss", cwd=tmp_path).stderr == ""


def test_it_is_told_once_when_the_reading_has_caught_up(tmp_path, monkeypatch):
    monkeypatch.setattr("forwarder.agent.missing_metrics._PATIENCE", 0)
    agent = Stepped(tmp_path, names=["Loss"])
    source, stats = agent.context.stats, agent.telemetry.register("sink", "_metrics")
    sink = MissingMetrics(MissingMetricsConfig(paths=("runs",)), Context(agent.runtime, stats))

    def warnings_after_a_while():
        for _ in range(5):
            sink.tick()
        return stats.warnings["metric_not_found"]

    assert warnings_after_a_while() == 0
    source.records["logs"], source.backlog_bytes = 1, 100
    assert warnings_after_a_while() == 0
    source.backlog_bytes = 0
    assert warnings_after_a_while() == 1
    agent.crash()


def test_a_config_that_is_given_as_a_path_gets_a_hint(tmp_path):
    (tmp_path / "forwarder.yaml").write_text("sources: {}\n")
    assert "put -c before it" in cli("run", "--once", tmp_path / "forwarder.yaml").stderr
