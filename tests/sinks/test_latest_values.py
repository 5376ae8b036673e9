import math
import sqlite3
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from forwarder.config.metrics import MetricsConfig
from forwarder.kube.pods import Container, Pod
from forwarder.model import MetricBatch, Origin, Sample, TrialUpdate
from forwarder.plugin import SinkConfig
from forwarder.sinks import latest_values
from forwarder.sinks.latest_values import LatestValuesSink
from tests.support.batches import pod_origin

NOW = 1_800_000_000
HOUR = 3600


class Harness:
    """The sink, on a clock that the test moves."""

    def __init__(self, context):
        self.context, self.now, self.pods = context, NOW, {}
        self.uptime = 0

    def restart(self, **settings):
        self.context.runtime.metrics = MetricsConfig(**settings)
        self.sink = LatestValuesSink(SinkConfig(), self.context)

    def report(self, origin, at=None, step=None, **values):
        samples = [
            Sample((at or self.now) * 10**9, name, value, step) for name, value in values.items()
        ]
        self.sink.send(MetricBatch(origin, samples))

    def tell(self, origin, **news):
        self.sink.send(MetricBatch(origin, update=TrialUpdate(**news)))

    def wait(self, seconds):
        self.now += seconds
        self.uptime += seconds
        self.sink.tick()

    def run_pod(self, name):
        self.context.runtime.cluster = SimpleNamespace(synced=True, pod=self.pods.get)
        containers = {"train": Container(name="train", running=True)}
        self.pods[f"uid-{name}"] = Pod(
            namespace="ml", name=name, uid=f"uid-{name}", containers=containers
        )

    def scrape(self, series="training_metric"):
        families = self.sink.series()
        return [(s.labels, s.value) for f in families for s in f.samples if s.name == series]

    def shown(self, label):
        return sorted(labels[label] for labels, _ in self.scrape())

    def overflow(self):
        counts = self.scrape("forwarder_series_overflow_total")
        return {labels["limit"]: count for labels, count in counts if count}


@pytest.fixture
def agent(sink_context, monkeypatch):
    made = Harness(sink_context)
    clock = SimpleNamespace(time=lambda: made.now, monotonic=lambda: made.uptime)
    monkeypatch.setattr(latest_values, "time", clock)
    made.restart()
    return made


def run(name, **fields):
    return Origin(source="runs", run=name, path=f"/runs/{name}", **fields)


def test_the_latest_value_has_its_step_its_time_and_the_known_labels(agent):
    origin = replace(pod_origin(), trial="t-1", experiment="sweep")
    agent.sink.send(
        MetricBatch(
            origin, [Sample(1, "val/loss", 0.9, 1), Sample(NOW * 10**9, "val/loss", 0.3, 40)]
        )
    )
    labels = {
        "name": "val/loss",
        "source": "pods",
        "namespace": "ml",
        "pod": "t-1",
        "container": "train",
        "trial": "t-1",
        "experiment": "sweep",
    }
    assert agent.scrape() == [(labels, 0.3)]
    assert agent.scrape("training_metric_step") == [(labels, 40)]
    assert agent.scrape("training_metric_timestamp_seconds") == [(labels, NOW)]


def test_a_value_with_no_step_has_no_step_series(agent):
    agent.report(run("a"), loss=math.nan)
    assert math.isnan(agent.scrape()[0][1])
    assert agent.scrape("training_metric_step") == []


def test_an_older_file_read_later_does_not_replace_the_latest_value(agent):
    agent.report(run("a"), loss=1)
    agent.report(run("a"), at=NOW - HOUR, loss=2)
    assert agent.scrape()[0][1] == 1


def test_a_time_in_the_future_does_not_pin_a_value(agent):
    agent.report(run("a"), at=NOW + HOUR, loss=1)
    agent.report(run("a"), loss=2)
    assert agent.scrape()[0][1] == 2


def test_one_pod_name_is_one_series_whatever_its_uid_and_whenever_its_job_is_learnt(agent):
    first = pod_origin()
    agent.report(first, loss=1)
    agent.report(replace(first, training_job="bert"), loss=2)
    agent.report(replace(first, run="", pod=replace(first.pod, uid="again")), loss=3)
    agent.tell(first, drained=True)
    agent.wait(HOUR)
    [(labels, value)] = agent.scrape()
    assert (labels["training_job"], value) == ("bert", 3)


def test_the_files_of_one_source_have_a_series_and_a_cap_each(agent):
    agent.restart(max_series_per_pod=1)
    for path in ("/a.log", "/b.log"):
        agent.report(Origin(source="notes", path=path), loss=1)
    assert agent.shown("file") == ["/a.log", "/b.log"]


@pytest.mark.parametrize("label", ["tag", "trial"])
def test_the_senders_and_trials_of_one_source_have_a_series_and_an_end_each(agent, label):
    first, second = (Origin(source="apps", **{label: name}) for name in "ab")
    agent.report(first, loss=1)
    agent.report(second, loss=2)
    labels = {"name": "loss", "source": "apps"}
    assert agent.scrape() == [(labels | {label: "a"}, 1), (labels | {label: "b"}, 2)]
    agent.tell(first, status="SUCCEEDED")
    agent.wait(HOUR)
    assert agent.shown(label) == ["b"]


def test_senders_share_a_cap_since_they_choose_their_own_tags(agent):
    agent.restart(max_series_per_pod=2)
    for tag in "abc":
        agent.report(Origin(source="apps", tag=tag), loss=1)
    assert (agent.shown("tag"), agent.overflow()) == (["a", "b"], {"pod": 1})


def test_a_trial_that_was_stored_under_its_source_alone_is_not_shown_twice(agent):
    stored = {
        "labels": {"source": "apps", "trial": "a"},
        "owner": "the output of source apps",
        "latest": {"loss": Sample(NOW * 10**9, "loss", 1.0)},
        "heard_at": float(NOW),
    }
    agent.context.save({'["apps","","",""]': stored})
    agent.restart()
    assert agent.shown("trial") == ["a"]
    agent.report(Origin(source="apps", trial="a"), loss=2)
    assert [value for _, value in agent.scrape()] == [2]


def test_series_outlive_their_container_and_then_expire(agent):
    agent.report(pod_origin("a"), loss=1)
    agent.report(replace(pod_origin("a"), run="train"), loss=1)
    agent.report(pod_origin("b"), loss=1)
    agent.wait(HOUR)
    agent.tell(pod_origin("a"), drained=True)
    agent.wait(299)
    assert agent.shown("pod") == ["a", "a", "b"]
    agent.wait(2)
    assert agent.shown("pod") == ["b"]
    agent.restart()
    assert agent.shown("pod") == ["b"]


@pytest.mark.parametrize("step", [48 * HOUR, -48 * HOUR])
def test_a_step_of_the_clock_neither_expires_a_series_nor_keeps_it(agent, step):
    agent.report(pod_origin("ended"), loss=1)
    agent.report(pod_origin("silent"), loss=1)
    agent.tell(pod_origin("ended"), drained=True)
    agent.now += step
    agent.wait(299)
    assert agent.shown("pod") == ["ended", "silent"]
    agent.wait(2)
    assert agent.shown("pod") == ["silent"]


def test_silence_is_counted_across_a_reboot(agent):
    agent.wait(HOUR)
    agent.report(run("a"), loss=1)
    agent.now, agent.uptime = agent.now + 23 * HOUR, 0
    agent.restart()
    agent.wait(HOUR - 1)
    assert agent.shown("name") == ["loss"]
    agent.wait(2)
    assert agent.shown("name") == []


def test_a_restarted_container_keeps_its_series(agent):
    agent.report(pod_origin(), loss=1)
    agent.tell(pod_origin(), drained=True, status="FAILED")
    agent.report(pod_origin(), loss=2)
    agent.wait(HOUR)
    assert agent.shown("name") == ["loss"]


def test_a_finished_trial_expires_even_if_samples_trail_its_status(agent):
    agent.tell(run("a"), status="SUCCEEDED")
    agent.report(run("a"), loss=1)
    agent.report(run("resumed"), loss=1)
    agent.tell(run("resumed"), status="FAILED")
    agent.tell(run("resumed"), status="RUNNING")
    agent.wait(301)
    assert agent.shown("run") == ["resumed"]


def test_a_drained_folder_ends_only_the_runs_under_it(agent):
    for name in ("a/train", "ab"):
        agent.report(run(name), loss=1)
    agent.tell(Origin(source="runs", path="/runs/a"), drained=True)
    agent.wait(301)
    assert agent.shown("run") == ["ab"]


def test_a_running_pod_keeps_a_slow_metric_until_the_pod_is_gone(agent):
    agent.run_pod("t-1")
    agent.report(pod_origin(), loss=1)
    agent.wait(100 * HOUR)
    agent.pods.clear()
    agent.wait(15)
    agent.wait(299)
    assert agent.shown("name") == ["loss"]
    agent.wait(2)
    assert agent.scrape() == []


def test_a_run_with_no_known_end_expires_after_a_day_of_silence(agent):
    agent.report(run("a"), loss=1)
    agent.wait(23 * HOUR)
    assert agent.shown("run") == ["a"]
    agent.wait(2 * HOUR)
    assert agent.scrape() == []


def test_a_pod_over_its_cap_is_counted_and_costs_no_other_pod(agent, caplog):
    agent.restart(max_series_per_pod=2)
    agent.report(pod_origin("noisy"), a=1, b=1, c=1)
    agent.report(replace(pod_origin("noisy"), run="other"), d=1)
    agent.report(pod_origin("noisy"), a=2)
    agent.report(pod_origin("calm"), loss=1)
    assert {labels["name"]: value for labels, value in agent.scrape()} == {
        "a": 2,
        "b": 1,
        "loss": 1,
    }
    assert agent.overflow() == {"pod": 2}
    assert "pod ml/noisy has over 2 series" in caplog.text


def test_at_the_total_cap_old_runs_give_way_but_running_pods_and_fresh_runs_do_not(agent):
    agent.restart(max_series=3)
    agent.run_pod("t-1")
    agent.report(pod_origin(), at=NOW - 9 * HOUR, slow=1)
    agent.report(run("old"), at=NOW - 2 * HOUR, old=1)
    agent.report(run("fresh"), fresh=1)
    agent.report(run("new"), new=1, extra=1)
    assert agent.shown("name") == ["fresh", "new", "slow"]
    assert agent.overflow() == {"total": 2}


def test_a_finished_trial_gives_way_only_once_it_was_scraped(agent):
    agent.restart(max_series_per_pod=1)
    first, second = (replace(pod_origin(), run=name) for name in "ab")
    agent.report(first, loss=1)
    agent.tell(first, status="SUCCEEDED")
    agent.report(second, loss=1)
    agent.wait(1)
    assert agent.shown("run") == ["a"]
    agent.report(second, loss=1)
    assert agent.shown("run") == ["b"]


def test_a_huge_name_is_left_out_and_counted(agent):
    agent.report(run("a"), **{"x" * 2000: 1, "loss": 1})
    assert agent.shown("name") == ["loss"]
    assert agent.overflow() == {"name_length": 1}


def test_values_and_caps_survive_a_restart_and_an_ended_run_can_still_be_scraped(agent):
    agent.report(run("a"), step=7, loss=0.5)
    agent.tell(run("a"), status="SUCCEEDED")
    agent.now += HOUR
    agent.restart(max_series_per_pod=1)
    agent.wait(1)
    assert agent.scrape("training_metric_step")[0][1] == 7
    agent.report(run("a"), accuracy=1)
    assert agent.shown("name") == ["loss"]


def test_a_full_disk_delays_saving_but_not_the_values(agent, monkeypatch):
    def refuse(changes):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(agent.context, "save", refuse)
        agent.report(run("a"), loss=1)
        assert agent.shown("name") == ["loss"]
    agent.wait(1)
    agent.restart()
    assert agent.shown("name") == ["loss"]


def test_each_rank_has_a_series_of_its_own_also_after_a_restart(agent):
    samples = [Sample(NOW * 10**9, "loss", float(rank or 9), 5, rank) for rank in (None, 1, 2)]
    agent.sink.send(MetricBatch(pod_origin(), samples))
    agent.restart()
    assert {labels.get("rank"): value for labels, value in agent.scrape()} == {
        None: 9,
        "1": 1,
        "2": 2,
    }
    assert [labels.get("rank") for labels, _ in agent.scrape("training_metric_step")] == [
        None,
        "1",
        "2",
    ]


def test_a_frame_shows_until_its_line_ends_though_that_has_an_earlier_time(agent):
    frame = Sample(NOW * 10**9, "loss", 0.5, 1, provisional=True)
    agent.sink.send(MetricBatch(pod_origin(), [frame]))
    assert [value for _, value in agent.scrape()] == [0.5]
    agent.report(pod_origin(), at=NOW - 30, loss=0.25)
    assert [value for _, value in agent.scrape()] == [0.25]
