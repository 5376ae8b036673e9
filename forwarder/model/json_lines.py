"""Records and samples as users see them in JSON."""

import os
from typing import Any

import orjson

from forwarder.model import Batch, LogBatch, MetricBatch, Origin
from forwarder.model.times import format_time
from forwarder.model.values import json_number


def log_objects(batch: LogBatch) -> list[dict[str, Any]]:
    tag = batch.origin.tag
    return [
        {"time": format_time(time_ns), "tag": tag, "record": record}
        for time_ns, record in batch.records()
    ]


def file_of(origin: Origin) -> str | None:
    """The log that a sample was read from, where nothing else tells a source's files apart."""
    path, source = origin.path, origin.source
    if origin.pod or origin.run or not path or "/" not in path:
        return None
    return None if path in (source, os.path.abspath(source)) else path


def sample_objects(batch: MetricBatch) -> list[dict[str, Any]]:
    origin = batch.origin
    optional = {
        "kubernetes": origin.kubernetes,
        "trial": origin.trial,
        "experiment": origin.experiment,
        "training_job": origin.training_job,
        "file": file_of(origin),
    }
    shared: dict[str, Any] = {"source": origin.source, "run": origin.run}
    shared |= {key: value for key, value in optional.items() if value}
    return [
        {
            "time": format_time(sample.time_ns),
            "name": sample.name,
            "value": json_number(sample.value),
            "step": sample.step,
            **shared,
            **({} if sample.rank is None else {"rank": sample.rank}),
            **({"provisional": True} if sample.provisional else {}),
        }
        for sample in batch.samples
    ]


def to_objects(batch: Batch) -> list[dict[str, Any]]:
    return log_objects(batch) if isinstance(batch, LogBatch) else sample_objects(batch)


def to_json_lines(batch: Batch) -> bytes:
    dumps, newline = orjson.dumps, orjson.OPT_APPEND_NEWLINE
    return b"".join([dumps(item, option=newline) for item in to_objects(batch)])
