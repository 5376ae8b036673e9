"""What the decoder promises its callers: about faults, clocks, memory and saved states."""

import gc
import weakref

import msgspec
import pytest

from forwarder.lines import scanning, traces, whole_records
from forwarder.lines.decoder import DecoderState, LineDecoder
from forwarder.lines.metrics.extractor import MetricExtractor
from forwarder.lines.metrics.request import MetricRequest
from forwarder.lines.records import RecordDecoder
from forwarder.model import MetricBatch, Origin
from forwarder.model.logs import to_stamp
from tests.lines.test_traces import PYTHON
from tests.support.batches import TIME, TIME_NS, cri, pod_origin
from tests.support.decoding import decode, decode_lines

SECOND, DAY = 10**9, 86_400 * 10**9
LOSS = MetricRequest(("loss",))


def break_on_poison(monkeypatch, owner, name):
    rule = getattr(owner, name)

    def broken(*arguments, **keywords):
        if any("poison" in str(each) for each in arguments if isinstance(each, str | bytes)):
            raise ZeroDivisionError("a bug")
        return rule(*arguments, **keywords)

    monkeypatch.setattr(owner, name, broken)


@pytest.mark.parametrize(
    "rule",
    [(scanning, "_lines_with_signs"), (MetricExtractor, "from_text"), (traces, "next_phase")],
)
def test_a_rule_that_raises_costs_only_its_own_line(monkeypatch, rule):
    break_on_poison(monkeypatch, *rule)
    lines = ["loss=1", "Error: held", "poison loss=2", "loss=3"]
    result = decode_lines(*lines, names=["loss"])
    assert (result.messages, result.severities) == (lines, ["INFO", "ERROR", "INFO", "INFO"])
    assert [value for _, value, _ in result.samples] == [1, 3]
    assert [reason for reason, _ in result.warnings] == ["rule_failed"]


@pytest.mark.parametrize(
    "rule",
    [
        (whole_records, "marked_severity"),
        (whole_records, "parse_object"),
        (MetricExtractor, "from_text"),
    ],
)
def test_the_same_holds_for_records_that_are_sent_whole(monkeypatch, rule):
    break_on_poison(monkeypatch, *rule)
    warnings, texts = [], ["loss=1", "poison loss=2", "loss=3"]
    decoder = RecordDecoder(Origin(source="in"), LOSS, lambda reason, _: warnings.append(reason))
    logs, metrics = decoder.decode_payloads([(TIME_NS, text) for text in texts])
    assert [payload for *_, payload in logs.payloads()] == texts
    assert ([sample.value for sample in metrics.samples], warnings) == ([1, 3], ["rule_failed"])


def test_a_decoder_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        decoder = LineDecoder(pod_origin(), LOSS, print, "container")
        decoder.feed(cri("loss=1", "[rank1]: ERROR x", *PYTHON.split("\n")), TIME_NS)
        parts = [weakref.ref(it) for it in (decoder, decoder.output, decoder.output.extractor)]
        del decoder
        assert [part() for part in parts] == [None] * 3
    finally:
        gc.enable()


def test_a_step_of_the_wall_clock_cuts_nothing_and_stamps_no_later_line():
    decoder = LineDecoder(Origin(source="notes"), MetricRequest(), print)
    assert decoder.feed(b"half a ", TIME_NS) + decoder.expire(TIME_NS, 1) == []
    assert decoder.expire(TIME_NS + DAY, SECOND) == []
    [ahead] = decoder.feed(b"line\n", TIME_NS + DAY)
    [after] = decoder.feed(b"next\n", TIME_NS)
    assert [(row[0], row[3]) for row in ahead.payloads() + after.payloads()] == [
        (TIME_NS + DAY, "half a line"),
        (TIME_NS, "next"),
    ]


@pytest.mark.parametrize("after", [[], ["INFO ok"], ["INFO 3 it/s", "INFO ok", "ok", "ok"]])
@pytest.mark.parametrize("level", ["INFO", "WARNING", "ERROR"])
def test_a_coloured_line_of_a_plain_file_has_its_own_time(level, after):
    lines = [f"\x1b[32m1970-01-01T00:00:05Z\x1b[0m \x1b[33m{level}\x1b[0m slow", *after]
    decoded = decode("".join(f"{line}\n" for line in lines).encode(), framing="auto")
    assert (decoded.records[0]["severity"], decoded.times[0]) == (level, 5 * 10**9)


def test_a_plain_files_record_has_the_lines_own_time():
    lines = f"{TIME} loss=1", f'{{"time": "{TIME}"}}', f"[rank1]: {TIME} ERROR x", "none"
    result = decode("\n".join(lines).replace("2026", "2020").encode(), ["loss"], framing="auto")
    own = result.sample_times[0]
    assert result.times[:3] == [own] * 3
    assert own < TIME_NS <= result.times[3]


@pytest.mark.parametrize("form", ["{}", f"{TIME} stderr P {{}}\n"])
def test_a_bar_that_is_still_drawing_gives_its_last_whole_frame_provisionally(form):
    def frame(n):
        return f"\r {n}0%|█  | {n}/10 [00:01<00:01, 1.0it/s, loss=0.{n}5]"

    def samples(batches):
        found = [s for batch in batches if isinstance(batch, MetricBatch) for s in batch.samples]
        return [(sample.value, sample.provisional, sample.rank) for sample in found]

    decoder = LineDecoder(Origin(source="notes"), LOSS, print)
    start = "[default1]:" + frame(1) + frame(2) + frame(3)[:-2]
    assert decoder.feed(form.format(start).encode(), TIME_NS) == []
    assert samples(decoder.expire(TIME_NS, 1)) == [(0.25, True, 1)]
    assert decoder.expire(TIME_NS, 2) == []
    decoder.feed(form.format("5]").encode(), TIME_NS)
    assert samples(decoder.finish(TIME_NS)) == [(0.35, False, 1)]


def test_a_warning_does_not_wait_for_the_bar_that_is_drawn_after_it():
    decoder = LineDecoder(Origin(source="notes"), MetricRequest(), print)
    assert decoder.feed(b"WARNING slow\n\r1/9\r2/9", TIME_NS) + decoder.expire(TIME_NS, 1) == []
    [batch] = decoder.expire(TIME_NS, SECOND)
    assert batch.payloads()[0][3] == "WARNING slow"


class CountingSpool:
    def __init__(self):
        self.parts, self.written = {}, 0

    def put(self, data):
        self.written += len(data)
        self.parts[self.written] = data
        return self.written

    def take(self, handles):
        return b"".join(map(self.parts.pop, handles))


LONG = {
    "fragments": f"{TIME} stdout P {'€' * 5000}\n".encode() * 60 + cri("end"),
    "a raw line": cri("x" * 1_500_000),
    "a trace": cri("Traceback (most recent call last):", *["  " + "é" * 998] * 600, "OSError"),
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_unfinished_record_is_spooled_once_and_its_state_stays_small(name):
    data, spool, state, batches = LONG[name], CountingSpool(), None, []
    for start in range(0, len(data), 50_000):
        decoder = LineDecoder(pod_origin(), LOSS, print, "container", state, spool=spool)
        batches += decoder.feed(data[start : start + 50_000], TIME_NS)
        saved = msgspec.msgpack.encode(decoder.snapshot())
        assert len(saved) < 100_000
        state = msgspec.msgpack.decode(saved, type=DecoderState)
    batches += decoder.finish(TIME_NS)
    assert [record for _, record in batches[0].records()] == decode(data).records
    assert (spool.parts, spool.written < 2 * len(data)) == ({}, True)


def test_what_the_first_release_held_is_completed():
    stamp, header = to_stamp(TIME_NS), "Traceback (most recent call last):"
    ranks = [
        {
            "phase": "header",
            "stamp": stamp,
            "lines": [f"[rank{n}]: {header}"],
            "prefix": f"[rank{n}]: ",
        }
        for n in range(2)
    ]
    java = {"phase": "java_header", "stamp": stamp, "lines": [], "maybe": [[stamp, "a.BError: x"]]}
    saved = {"streams": {"e": {"held": ranks, "warning_lines": 2}, "o": {"held": [java]}}}
    decoder = LineDecoder(
        pod_origin(), LOSS, print, "container", msgspec.convert(saved, DecoderState)
    )
    data = cri("[rank1]: KeyError: 1", "[rank0]: KeyError: 0", stream="stderr") + cri(
        "\tat a.B.c(B.java:1)"
    )
    logs = (decoder.feed(data, TIME_NS) + decoder.finish(TIME_NS))[0]
    assert [(r["severity"], r.get("rank"), r["message"]) for _, r in logs.records()] == [
        ("ERROR", 0, f"[rank0]: {header}\n[rank0]: KeyError: 0"),
        ("ERROR", 1, f"[rank1]: {header}\n[rank1]: KeyError: 1"),
        ("ERROR", None, "a.BError: x\n\tat a.B.c(B.java:1)"),
    ]


def test_a_line_held_as_json_is_judged_alike_in_a_later_read():
    reads = [cri(text, stream="stderr") for text in ("{", "  copying shards, 3.0it/s", "done")]
    decoder = LineDecoder(pod_origin(), MetricRequest(()), print, "container")
    batches = [batch for data in reads for batch in decoder.feed(data, TIME_NS)]
    severities = [record["severity"] for batch in batches for _, record in batch.records()]
    assert severities == ["ERROR", "INFO", "ERROR"]


def test_each_of_many_trusted_records_keeps_its_envelope():
    sent = [{"n": n, "stream": "video", "kubernetes": {"pod_name": "p"}} for n in range(200)]
    decoder = RecordDecoder(Origin(source="in"), MetricRequest(), print)
    [batch] = decoder.decode_payloads([(TIME_NS, each) for each in sent], trusted=True)
    assert [record for _, record in batch.records()] == [r | {"severity": "INFO"} for r in sent]


def test_a_payload_is_searched_without_the_keys_that_it_gets_later():
    assert decode_lines('[rank3]: {"loss": 1}', names=["loss", "rank"]).samples == [
        ["loss", 1, None]
    ]
