"""Decodes records that arrive whole, as from a Forward sender, so that none joins another."""

from typing import Any

from forwarder.lines import traces
from forwarder.lines.launchers import find_prefix
from forwarder.lines.markers import marked_severity
from forwarder.lines.output import Output
from forwarder.lines.payloads import parse_object
from forwarder.lines.progress import looks_like_bar
from forwarder.lines.severity import payload_severity
from forwarder.lines.trace_rules import WARNING_RULE
from forwarder.model import Payload, Severity
from forwarder.model.values import clean
from forwarder.text import strip_colours, valid_text

_MAX_LINES_SEARCHED = 100


def add_whole(
    output: Output, stamp: int, stream: str, payload: Payload, default: Severity, trusted: bool
) -> None:
    """A trusted record keeps its own envelope."""
    if isinstance(payload, str):
        text = valid_text(payload)
        try:
            parsed = parse_object(text)
        except Exception as error:
            output.add_failed(stamp, stream, text, default, error)
            return
        if parsed is None:
            level, rank, searchable = _read_text(output, text)
            output.add_text(stamp, stream, text, level or default, rank, "")
            output.search(stamp, searchable, rank)
            return
        payload = parsed
    record = clean(payload)
    output.search(stamp, "", None, record)
    level = payload_severity(record)
    # Senders put a text line under `message` or `log`, so its marker counts too.
    if not level and isinstance(message := record.get("message", record.get("log")), str):
        level = _read_text(output, message)[0]
    envelope: dict[str, Any] = {}
    if trusted:
        envelope = {key: record.pop(key) for key in ("stream", "kubernetes") if key in record}
        level = level or ("ERROR" if envelope.get("stream") == "stderr" else None)
    output.add_object(stamp, stream, record, level or default, "")
    record.update(envelope)


def _read_text(output: Output, text: str) -> tuple[Severity | None, int | None, str]:
    """Its severity, its rank, and the part that is no trace."""
    try:
        prefix = find_prefix(text)
        rank, said = (
            (prefix.rank, text[prefix.length :]) if prefix and not prefix.is_label else (None, text)
        )
        lines = strip_colours(said).split("\n", _MAX_LINES_SEARCHED)
        level = marked_severity(lines[0])
        for index, line in enumerate(lines):
            rule = traces.rule_started_by(line)
            if rule and rule.is_trace:
                return level or "ERROR", rank, "\n".join(lines[:index])
            if rule and rule.name == WARNING_RULE and not index:
                level = level or "WARNING"
        return level or ("INFO" if looks_like_bar(lines[0]) else None), rank, said
    except Exception as error:
        output.blame(error, "it goes out as plain text")
        return None, None, ""
