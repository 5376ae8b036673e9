"""Tells what a file is from its name and its first bytes."""

import re
from enum import Enum

from forwarder.lines.encodings import is_binary, to_text
from forwarder.ray.results import looks_like_results
from forwarder.tfevents.tfrecord import starts_with_record

HEAD_LENGTH = 64 << 10

_LOG_NAME = re.compile(
    r".*\.(?:logs?|out|err|stdout|stderr|txt|text|json|jsonl|ndjson|[oe]\d+)|[^.]+"
    r"|(?:log|out|err|stdout|stderr)\.[\w-]*\d[\w-]*|.*\.log\.(?:INFO\.)?[\d.-]+",
    re.IGNORECASE | re.DOTALL,
)
# Text that sits beside logs, and whose `lr: 0.1` is a setting or a quotation.
_OTHER_NAME = re.compile(
    r"(?:readme|licen[cs]e|notice|changelog|authors|makefile|dockerfile|cmakelists|checkpoint"
    r"|requirements.*|constraints|vocab|merges|[0-9a-f]{32,})(?:\.txt)?"
    r"|(?:.*[_.-])?(?:config|settings|params|hparams|hyperparameters|args|opts?|metadata|meta"
    r"|state(?:-[\d_-]+)?|tokenizer|tokens|map|vocab|index|package(?:-lock)?|wandb-summary|snapshot)"
    r"\.(?:json|txt)",
    re.IGNORECASE | re.DOTALL,
)
_CONTAINER_RECORD = re.compile(r'\d{4}-\d\d-\d\dT\S+ std(?:out|err) [FP]|\{"log":')


class Kind(Enum):
    EVENTS = "events"
    RAY_RESULTS = "ray results"
    CONTAINER_LOG = "container log"
    HISTORY = "history"
    TEXT = "text"
    BINARY = "binary"


def may_be_log(name: str) -> bool:
    """For a file found in a folder. `name` is without what rotation adds."""
    return bool(_LOG_NAME.fullmatch(name)) and not (name[0] == "." or _OTHER_NAME.fullmatch(name))


def kind_of(head: bytes) -> Kind:
    if starts_with_record(head):
        return Kind.EVENTS
    if is_binary(head[:4096]):
        return Kind.BINARY
    text = to_text(head).lstrip()
    if _CONTAINER_RECORD.match(text):
        return Kind.CONTAINER_LOG
    first_lines = text.split("\n", 2)[:2]  # the very first may be cut or damaged
    is_ray = any(line.startswith("{") and looks_like_results(line.encode()) for line in first_lines)
    return Kind.RAY_RESULTS if is_ray else Kind.TEXT


def is_log_text(name: str, head: bytes) -> bool:
    """False for a script, and for a JSON document that is spread over lines."""
    text = to_text(head).lstrip()
    if text.startswith("#!"):
        return False
    first_line, newline, _ = text.partition("\n")
    is_json_line = first_line.startswith("{") and (not newline or first_line.rstrip()[-1] == "}")
    return is_json_line or not name.lower().endswith(".json")
