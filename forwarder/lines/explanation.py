"""Tells why each record has its severity and its samples, from the decoder's own decisions."""

import json
from dataclasses import dataclass, field
from typing import Any

from forwarder.lines.columns import STREAM_NAMES
from forwarder.lines.launchers import behind_prefix
from forwarder.lines.markers import marker_in
from forwarder.lines.output import WHOLE, Output
from forwarder.lines.trace_rules import WARNING_RULE
from forwarder.model import Sample, Severity
from forwarder.text import strip_colours

_REASONS = {
    "stdout": "it is on stdout, and shows no level",
    "stderr": "it is on stderr, and shows no level; `stderr_severity` sets this",
    "the default": "it shows no level",
    "a continuation": "it continues the message above",
    "a marker on its next line": "its next line has the marker",
    "a failed rule": "a rule failed on it",
    "": "it has no level key, so its stream decides",
}


@dataclass
class Explained:
    """One record."""

    text: str = ""
    severity: Severity = "DEFAULT"
    reason: str = ""  # for the severity
    stream: str | None = None
    rank: int | None = None
    joined_by: str | None = None
    samples: list[Sample] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on its samples, and on those that it lacks


class ExplainingOutput(Output):
    """Gives the same batches as any output, and keeps an account of each record."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._explained: list[Explained] = []
        self._next: dict[tuple[str | None, int | None], Explained] = {}  # searched, and not yet out

    def take_explained(self) -> list[Explained]:
        explained, self._explained = self._explained, []
        return explained

    def search(
        self,
        stamp: int,
        text: str,
        rank: int | None,
        payload: dict[str, Any] | None = None,
        how: int = WHOLE,
        stream: str | None = None,
    ) -> None:
        record = self._next.setdefault((stream, rank), Explained())
        if self.extractor and how == WHOLE:
            try:
                record.notes += self.extractor.explain(text if payload is None else payload, rank)
            except Exception as error:
                record.notes.append(f"a rule failed: {error!r}")
        elif self.extractor:
            record.notes.append("the line never got its end, so only its whole frames count")
        before = len(self.samples)
        self._take_samples(stamp, text, rank, payload, how, stream)
        record.samples += self.samples[before:]

    def add_text(
        self,
        stamp: int,
        stream: str,
        text: str,
        level: Severity,
        rank: int | None,
        why: str,
        joined_by: str | None = None,
    ) -> None:
        super().add_text(stamp, stream, text, level, rank, why, joined_by)
        if why == "a marker":
            marker = marker_in(strip_colours(behind_prefix(text.partition("\n")[0])))
            reason = f"it has a marker: {marker.name}" if marker else "it has a marker"
        elif why == joined_by:
            reason = f"it is a {why}" if why == WARNING_RULE else f"it is a trace: {why}"
        else:
            reason = _REASONS.get(why) or (f"it is {why}" if why[0] == "a" else f"it is in a {why}")
        record = self._finish(stream, rank, text, level, reason)
        record.joined_by = joined_by
        if (joined_by or why == WARNING_RULE) and self.extractor and not record.samples:
            record.notes += [
                f"{name}: nothing is taken from a trace or a warning, since it quotes code"
                for name in self.extractor.request.names
                if name in text
            ]

    def add_object(
        self, stamp: int, stream: str, payload: dict[str, Any], level: Severity, why: str
    ) -> None:
        rank = payload.get("rank") if "launcher_prefix" in payload else None
        reason = f"it is JSON, and {why!r} gives its level" if why else _REASONS[why]
        self._finish(
            stream,
            rank if type(rank) is int else None,
            json.dumps(payload, ensure_ascii=False),
            level,
            reason,
        )
        super().add_object(stamp, stream, payload, level, why)

    def _finish(
        self, stream: str, rank: int | None, text: str, level: Severity, reason: str
    ) -> Explained:
        record = self._next.pop((stream, rank), None) or Explained()
        record.text, record.severity, record.reason = text, level, reason
        record.stream, record.rank = STREAM_NAMES[stream], rank
        self._explained.append(record)
        return record
