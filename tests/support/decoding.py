"""Drives the line decoder without files."""

from types import SimpleNamespace

import msgspec

from forwarder.lines.decoder import DecoderState, LineDecoder
from forwarder.lines.metrics.request import MetricRequest
from forwarder.lines.options import LineOptions
from forwarder.model import LogBatch, Origin
from forwarder.model.values import json_number
from tests.support.batches import TIME_NS, cri, pod_origin


def decode(
    reads,
    names=(),
    patterns=(),
    framing="container",
    restart=False,
    request=None,
    options=None,
    **limits,
):
    """With `restart`, a new decoder takes over from the saved state after each read."""
    origin = pod_origin() if framing == "container" else Origin(source="notes", path="notes.log")
    request = request or MetricRequest(tuple(names), tuple(patterns))
    warnings, batches = [], []

    def build(saved=None):
        decoder = LineDecoder(
            origin, request, lambda *warning: warnings.append(warning), framing, saved, **limits
        )
        decoder.configure(options or LineOptions())
        return decoder

    decoder = build()
    for data in [reads] if isinstance(reads, bytes) else reads:
        batches += decoder.feed(data, TIME_NS)
        if restart:
            saved = msgspec.msgpack.encode(decoder.snapshot())
            decoder = build(msgspec.msgpack.decode(saved, type=DecoderState))
    batches += decoder.finish(TIME_NS)
    timed = [pair for batch in batches if isinstance(batch, LogBatch) for pair in batch.records()]
    samples = [s for batch in batches if not isinstance(batch, LogBatch) for s in batch.samples]
    return SimpleNamespace(
        batches=batches,
        decoder=decoder,
        warnings=warnings,
        times=[time for time, _ in timed],
        records=[record for _, record in timed],
        messages=[record.get("message") for _, record in timed],
        severities=[record["severity"] for _, record in timed],
        sample_ranks=[s.rank for s in samples],
        sample_times=[s.time_ns for s in samples],
        samples=[[s.name, json_number(s.value), s.step] for s in samples],
    )


def decode_lines(*lines, stream="stdout", **options):
    return decode(cri(*lines, stream=stream), **options)


def cut(data, points):
    edges = [0, *sorted(point % (len(data) + 1) for point in points), len(data)]
    return [data[low:high] for low, high in zip(edges, edges[1:])]  # noqa: B905, RUF007
