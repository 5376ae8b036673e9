import math
import struct
import time
from contextlib import ExitStack

import pytest

from forwarder.config.convert import Converter
from forwarder.model import MetricBatch, Origin, Sample, TrialUpdate
from forwarder.plugin import Rejected, Retry, Secret
from forwarder.prometheus import points
from forwarder.sinks.prometheus_remote_write import RemoteWriteSink
from forwarder.sinks.prometheus_remote_write.config import RemoteWriteConfig
from tests.support.batches import pod_origin
from tests.support.prometheus import Prometheus
from tests.support.remote_write import RemoteWriteServer

MINUTE, HOUR = 60_000, 3_600_000
RUN = Origin(source="runs", run="a")


class Pusher:
    """Numbers samples as the journal does. Times are milliseconds from a minute ago."""

    def __init__(self, server, context):
        self.server, self.context, self.number = server, context, 0
        self.zero = int(time.time()) * 1000 - MINUTE
        self.sink = None
        self.restart()

    def restart(self, **settings):
        if self.sink:
            self.sink.close()
        self.sink = RemoteWriteSink(
            RemoteWriteConfig(url=self.server.url, **settings), self.context
        )

    def forget(self):
        self.context.save(dict.fromkeys(self.context.load()))
        self.restart()

    def batch(self, points, name="loss", origin=RUN):
        samples = [
            Sample(self.zero * 10**6 + round(ms * 10**6), name, value, step)
            for step, (ms, value) in enumerate(points)
        ]
        self.number += len(samples)
        return MetricBatch(origin, samples, first=self.number - len(samples))

    def send(self, *batches):
        """Returns the refused samples' values, with the reasons."""
        outcomes = list(self.sink.send_many(batches))
        assert all(outcome is None or isinstance(outcome, Rejected) for outcome in outcomes)
        return {
            batch.samples[index].value: reason
            for batch, outcome in zip(batches, outcomes, strict=True)
            if outcome
            for index, reason in outcome.records.items()
        }

    def stored(self, name="loss", series="training_metric", **labels):
        return [
            (ms - self.zero, value) for ms, value in self.server.points(series, name=name, **labels)
        ]


@pytest.fixture
def make_pusher(sink_context, tmp_path):
    with ExitStack() as stack:

        def make(real=False, config=None):
            prometheus = (
                stack.enter_context(Prometheus(tmp_path / "prometheus", config=config))
                if real
                else None
            )
            pusher = Pusher(stack.enter_context(RemoteWriteServer(prometheus)), sink_context)
            stack.callback(lambda: pusher.sink.close())
            return pusher

        yield make


@pytest.fixture(params=["stand-in", pytest.param("prometheus", marks=pytest.mark.real)])
def pusher(request, make_pusher):
    return make_pusher(real=request.param == "prometheus")


def curve(count, start=0, every=10):
    return [(start + n * every, float(n)) for n in range(count)]


def test_every_step_arrives_at_its_own_time_with_its_labels(pusher):
    pusher.restart(labels={"cluster": "ml", "empty": ""})
    drained = MetricBatch(RUN, update=TrialUpdate(drained=True))
    assert (
        pusher.send(drained, pusher.batch(curve(4500), "val/loss é", pod_origin()), drained) == {}
    )
    labels = {
        "source": "pods",
        "namespace": "ml",
        "pod": "t-1",
        "container": "train",
        "cluster": "ml",
    }
    assert pusher.stored("val/loss é", **labels) == curve(4500)
    assert pusher.stored("val/loss é", "training_metric_step", **labels) == curve(4500)
    assert len(pusher.server.headers) == 3


def test_values_that_are_not_finite_arrive_and_none_marks_the_series_stale(pusher):
    [stale] = struct.unpack("<d", (0x7FF0000000000002).to_bytes(8, "little"))
    pusher.send(pusher.batch([(0, math.inf), (1, -math.inf), (2, stale)]))
    assert repr(pusher.stored()) == "[(0, inf), (1, -inf), (2, nan)]"


def test_samples_in_one_millisecond_take_the_next_ones_even_across_a_restart(pusher):
    pusher.send(pusher.batch([(0, 1), (0, 2), (0.5, 3)]))
    pusher.restart()
    assert pusher.send(pusher.batch([(0.7, 4), (1, 5), (100, 6)])) == {}
    assert pusher.stored() == [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (100, 6)]


def test_a_sample_that_would_move_too_far_is_refused(make_pusher, monkeypatch):
    monkeypatch.setattr(points, "MAX_SHIFT_MS", 2)
    pusher = make_pusher()
    assert list(pusher.send(pusher.batch(curve(4, every=0)))) == [3]
    assert pusher.stored() == curve(3, every=1)


def test_a_log_of_100_000_lines_that_is_read_in_an_instant_has_room():
    burst = [points.Point(n, Sample(0, "loss", n), 0) for n in range(100_000)]
    placed, crowded = points.space_out(burst, None, future_ms=HOUR)
    assert (len(placed), placed[-1].ms, crowded) == (100_000, 99_999, [])


def test_no_sample_is_moved_into_the_future_that_prometheus_refuses():
    burst = [points.Point(n, Sample(0, "loss", n), 0) for n in range(4)]
    placed, crowded = points.space_out(burst, None, future_ms=3)
    assert ([point.ms for point in placed], len(crowded)) == ([0, 1, 2], 1)


def test_disorder_within_a_request_and_an_exact_repeat_cost_nothing(pusher):
    assert (
        pusher.send(pusher.batch([(20, 2)]), pusher.batch([(10, 1)]), pusher.batch([(20, 2)])) == {}
    )
    assert pusher.stored() == [(10, 1), (20, 2)]


@pytest.mark.parametrize("between", ["restart", "forget"])
def test_a_late_sample_costs_only_itself(pusher, between):
    pusher.send(pusher.batch([(100, 1)]))
    getattr(pusher, between)()
    refused = pusher.send(
        pusher.batch([(50, -1), *curve(20, 200)]), pusher.batch(curve(20), "accuracy")
    )
    assert list(refused) == [-1]
    assert "out of order" in refused[-1]
    assert (pusher.stored(), pusher.stored("accuracy")) == ([(100, 1), *curve(20, 200)], curve(20))


def test_history_that_is_too_old_costs_no_newer_sample_and_few_requests(pusher):
    newest = 4 * MINUTE  # ahead of the clock, however long the test takes
    pusher.send(pusher.batch([(newest, 0)], "present"))
    history = curve(1900, start=-5 * HOUR, every=9000)
    refused = pusher.send(
        pusher.batch(history), *(pusher.batch(history[:5], f"old{n}") for n in range(20))
    )
    fresh = [(ms, value) for ms, value in history if ms >= newest - HOUR]
    assert pusher.stored() == fresh
    assert len(refused) == len(history) - len(fresh)
    assert len(pusher.server.headers) < 250


def test_a_sample_from_the_future_does_not_block_the_present(pusher):
    assert "future" in pusher.send(pusher.batch([(0, 1), (24 * HOUR, -1)]))[-1]
    assert pusher.send(pusher.batch([(10, 2)])) == {}
    assert pusher.stored() == [(0, 1), (10, 2)]


@pytest.mark.parametrize("crash", [False, True])
def test_a_request_whose_answer_was_missed_loses_and_repeats_nothing(pusher, crash):
    batches = [pusher.batch(curve(30, every=0.5)), pusher.batch(curve(30, 100))]
    pusher.server.lose_answer = lambda number: number == 0
    with pytest.raises(Retry):
        pusher.send(batches[0])
    if crash:
        pusher.restart()
    assert pusher.send(*batches) == {}
    assert pusher.stored() == curve(30, every=1) + curve(30, 100)


def test_batches_that_come_again_after_a_crash_are_not_sent_again(pusher):
    first, second = pusher.batch(curve(5, every=0)), pusher.batch([(100, 9)])
    pusher.send(first)
    pusher.restart()
    assert pusher.send(first, second) == {}
    assert pusher.stored() == [*curve(5, every=1), (100, 9)]
    assert len(pusher.server.headers) == 2


def test_a_flaky_receiver_does_not_restart_the_search_for_bad_samples(pusher):
    pusher.send(pusher.batch([(0, 0)], "present"))
    pusher.server.answer = lambda number: (503, "busy", {}) if number % 3 == 0 else None
    batch = pusher.batch([(-2 * HOUR + n, -1 - n) for n in range(10)] + curve(10))
    for _ in range(30):
        try:
            assert len(pusher.send(batch)) == 10
            break
        except Retry:
            continue
    assert pusher.stored() == curve(10)


@pytest.mark.real
def test_a_receiver_with_an_out_of_order_window_gets_late_samples(make_pusher):
    pusher = make_pusher(
        real=True, config={"storage": {"tsdb": {"out_of_order_time_window": "6h"}}}
    )
    pusher.send(pusher.batch([(0, 3)]))
    assert list(pusher.send(pusher.batch([(-7 * HOUR, -1), (-3 * HOUR, 1), (-10, 2)]))) == [-1]
    assert pusher.stored() == [(-3 * HOUR, 1), (-10, 2), (0, 3)]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((429, "slow down", {"Retry-After": "7"}), "ingestion limit"),
        ((500, "oops", {}), "receiver's log"),
        ((401, "", {}), "`bearer_token`"),
        ((403, "", {}), "permission"),
        ((404, "", {}), "path of `url`"),
        ((302, "", {"Location": "/login"}), "path of `url`"),
        ((200, "<!DOCTYPE html><p>Sign in", {}), "path of `url`"),
        ((400, "Client sent an HTTP request to an HTTPS server.", {}), "scheme"),
    ],
)
def test_a_failure_that_is_not_the_samples_fault_is_retried_with_advice(make_pusher, answer, words):
    pusher = make_pusher()
    batch = pusher.batch(curve(3))
    pusher.server.answer = lambda number: answer
    with pytest.raises(Retry, match=words) as raised:
        pusher.send(batch)
    assert raised.value.after == int(answer[2].get("Retry-After", 0))
    pusher.server.answer = lambda number: None
    assert pusher.send(batch) == {}
    assert pusher.stored() == curve(3)


def test_a_receiver_that_keeps_the_good_samples_is_not_sent_them_again(make_pusher, sink_context):
    pusher = make_pusher()
    pusher.server.answer = lambda number: (400, "too old (err-mimir-sample-timestamp-too-old)", {})
    assert pusher.send(pusher.batch(curve(50))) == {}
    assert (len(pusher.server.headers), sink_context.stats.lost) == (1, {"rejected": 1})


@pytest.mark.parametrize(("points", "lost"), [(2, 1), (14, 7)])
def test_thanos_keeps_the_good_samples_and_says_how_many_it_left_out(
    make_pusher, sink_context, points, lost
):
    pusher = make_pusher()
    said = f"store locally for endpoint : add {points} samples: out of order sample"
    pusher.server.answer = lambda number: (409, said, {})
    assert pusher.send(pusher.batch(curve(500))) == {}
    assert (len(pusher.server.headers), sink_context.stats.lost) == (1, {"rejected": lost})


def test_each_rank_is_a_series_and_a_bar_that_is_still_drawing_gives_no_point(pusher):
    batch = pusher.batch([(0, 1), (0, 2), (10, 3)])
    batch.samples[0].rank, batch.samples[1].rank, batch.samples[2].provisional = 0, 1, True
    assert pusher.send(batch) == {}
    assert (pusher.stored(rank="1"), len(pusher.stored())) == ([(0, 2)], 2)


def test_headers_and_a_rotated_token_are_sent_and_a_bad_one_is_not_printed(make_pusher, tmp_path):
    pusher, token = make_pusher(), tmp_path / "token"
    pusher.restart(bearer_token=Secret(token), headers={"X-Scope-OrgID": Secret("ml")})
    for text in ("one", "two"):
        token.write_text(f"{text}\n")
        pusher.sink.check()
        sent = pusher.server.headers[-1]
        assert (sent["Authorization"], sent["X-Scope-OrgID"]) == (f"Bearer {text}", "ml")
    assert (sent["Content-Encoding"], sent["X-Prometheus-Remote-Write-Version"]) == (
        "snappy",
        "0.1.0",
    )
    token.write_text("hush\nhush")
    with pytest.raises(Retry, match="not one line") as raised:
        pusher.sink.check()
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"url": "prometheus:9090"}, "url"),
        ({"url": "http://host:port/"}, "url"),
        ({"url": "http://me:hush@host/"}, "url"),
        ({"tls": {"verify": "false"}}, "tls"),
        ({"password": "hush"}, "password"),
        ({"username": "me", "bearer_token": "hush"}, "bearer_token"),
        ({"headers": {"content-type": "x"}}, "headers"),
        ({"labels": {"pod": "x"}}, "labels"),
        ({"labels": {"a-b": "x"}}, "labels"),
    ],
)
def test_a_bad_setting_is_named(settings, key):
    converter = Converter()
    converter.convert({"url": "http://host/write"} | settings, RemoteWriteConfig)
    [(path, message)] = converter.problems
    assert path == (key,)
    assert "hush" not in message


def test_senders_have_a_series_each_unless_the_sink_sets_their_label(pusher):
    first, second = (Origin(source="apps", tag=tag) for tag in "ab")
    assert pusher.send(pusher.batch([(20, 1.0)], origin=first)) == {}
    assert pusher.send(pusher.batch([(10, 2.0)], origin=second)) == {}
    assert pusher.stored(source="apps", tag="a") == [(20, 1.0)]
    assert pusher.stored(source="apps", tag="b") == [(10, 2.0)]
    pusher.restart(labels={"tag": "prod"})
    assert pusher.send(pusher.batch([(30, 3.0)], origin=first)) == {}
    assert pusher.stored(source="apps", tag="prod") == [(30, 3.0)]
