"""Turns whole lines into records and samples.

Every line takes one path, `_decode_rows`. It takes off a launcher's prefix, a bar's old frames and
colour codes. Then it asks whether the line continues what its writer has begun, whether it is JSON,
what its marker says, and whether it begins something. The rules themselves are data, in
`launchers.py`, `markers.py` and `trace_rules.py`.
"""

from collections.abc import Callable, Iterable
from itertools import count, islice
from typing import Any

from forwarder.lines import traces
from forwarder.lines.columns import NO_STREAM, STDERR, STDOUT, STREAM_KEYS, Lines, Odd
from forwarder.lines.joining import Joiner, Verdict
from forwarder.lines.markers import marked_severity
from forwarder.lines.metrics.request import MetricRequest, Warn
from forwarder.lines.metrics.state import MetricState
from forwarder.lines.options import LineOptions
from forwarder.lines.output import CUT, STALLED, WHOLE, Output, own_stamp
from forwarder.lines.payloads import may_be_object, parse_clean_object
from forwarder.lines.progress import last_frame, looks_like_bar, split_after_bar
from forwarder.lines.scanning import Clue, Scan, scan
from forwarder.lines.severity import ALARMING, NOTABLE
from forwarder.lines.spool import Spool
from forwarder.lines.trace_rules import ENDINGS
from forwarder.lines.traces import MULTILINE, Held
from forwarder.lines.whole_records import add_whole
from forwarder.lines.writers import Writer
from forwarder.model import Batch, Origin, Payload, Severity
from forwarder.model.logs import to_stamp
from forwarder.text import strip_colours

# A line's index, stamp, stream and text, how to take its samples, and its part of the `Scan`.
Row = tuple[int, int, str, str, int, str, str, str, Clue]

_BAR: Verdict = "INFO", "a progress bar"
_BLANK: Verdict = "INFO", "a blank line"
_END = slice(-4, None)  # the characters at a line's end that tell whether more is announced
_ANNOUNCING = frozenset(":,-([{")
_A_SECOND = 1 << 32  # as a difference of stamps


class RecordDecoder(Joiner):
    def __init__(
        self,
        origin: Origin,
        request: MetricRequest,
        warn: Warn,
        *,
        spool: Spool | None = None,
        saved: MetricState | None = None,
        output: type[Output] = Output,
    ) -> None:
        super().__init__(output(origin, request, warn, saved), spool)
        self.configure(LineOptions())

    def retarget(self, origin: Origin, request: MetricRequest) -> None:
        self.output.retarget(origin, request)

    def configure(self, options: LineOptions) -> None:
        self._defaults: dict[str, Verdict] = {
            STDOUT: ("INFO", "stdout"),
            STDERR: (options.stderr_severity, "stderr"),
            NO_STREAM: ("INFO", "the default"),
        }
        self._starts_record: Callable[[str], Any] | None = (
            options.multiline.compile().search if options.multiline else None
        )

    def decode_lines(self, lines: Lines) -> None:
        searches = [0] * len(lines.texts)
        for index in self.output.candidates(lines.texts):
            searches[index] = WHOLE
        self._scan_and_decode(lines, searches)
        for writer in self._holding:
            if self._spool and writer.held:
                writer.held.spool_lines(self._spool)

    def decode_payloads(
        self,
        payloads: Iterable[tuple[int, Payload]],
        stream: str | None = None,
        trusted: bool = False,
    ) -> list[Batch]:
        """Each payload is a record by itself. A trusted one keeps its own envelope."""
        key, output = STREAM_KEYS.get(stream, NO_STREAM), self.output
        default, trusted = self._defaults[key][0], trusted and not output.origin.pod
        for time_ns, payload in payloads:
            add_whole(output, to_stamp(time_ns), key, payload, default, trusted)
        return output.take_batches()

    def decode_frames(self, stamp: int, stream: str, text: str, search: int) -> None:
        """Takes only the samples, of frames that are no record."""
        writer, said = self.writers.split(stream, text)
        self.output.search(stamp, said, writer.rank, None, search, stream)

    def _decode_again(self, stamp: int, stream: str, text: str, assumed: Verdict | None) -> None:
        self._decode_one(stamp, stream, text, 0 if assumed else WHOLE, assumed)

    def _decode_one(
        self, stamp: int, stream: str, text: str, search: int, assumed: Verdict | None = None
    ) -> None:
        self._scan_and_decode(Lines([stamp], [stream], [text], {}), [search], assumed)

    def _scan_and_decode(
        self, lines: Lines, searches: list[int], assumed: Verdict | None = None
    ) -> None:
        stamps, streams, texts = lines.stamps, lines.streams, lines.texts
        try:
            scanned = scan(_without_odd(lines) if lines.odd else texts, self.writers.is_prefix)
        except Exception as error:
            if len(texts) == 1:
                return self._add_as_it_is(stamps[0], streams[0], texts[0], error)
            for index, search in enumerate(searches):  # so that it costs only the line at fault
                self._scan_and_decode(lines.part(index, index + 1), [search])
            return None
        columns = scanned.prefixes, scanned.saids, scanned.bodies, scanned.clues
        rows, done = zip(count(), stamps, streams, texts, searches, *columns), 0
        for index, odd in lines.odd.items():
            self._decode_rows(islice(rows, index - done), scanned, streams, assumed)
            _, stamp, stream, text, search, *_ = next(rows)
            self._decode_odd(stamp, stream, text, search, odd)
            done = index + 1
        return self._decode_rows(rows, scanned, streams, assumed)

    def _add_as_it_is(self, stamp: int, stream: str, text: str, error: Exception) -> None:
        for writer in self._holding[:]:
            if writer.held and not writer.held.rule and writer.stream == stream:
                self._close(writer)
        self.output.add_failed(stamp, stream, text, self._defaults[stream][0], error)

    def _decode_odd(self, stamp: int, stream: str, text: str, search: int, odd: Odd) -> None:
        if odd.kind == "piece":
            while held := [writer for writer in self._holding if writer.stream == stream]:
                self._close(held[0])
            self.output.add_piece(stamp, stream, text, self._defaults[stream][0], odd.piece)
        elif odd.kind == "old frames":
            self.decode_frames(stamp, stream, text, WHOLE)
        else:
            how = CUT if odd.kind == "cut" else STALLED
            self._decode_one(stamp, stream, text, search and how)

    def _decode_rows(
        self, rows: Iterable[Row], scanned: Scan, streams: list[str], assumed: Verdict | None
    ) -> None:
        """`said` is the text behind the launcher's prefix, and `body` that without colour codes.

        `assumed` stands in for the stream's severity.
        """
        output, holding, plain_writers = self.output, self._holding, self.writers.plain
        add_text, add_payload = output.add_text, output.add_payload
        defaults, has_users_rule = self._defaults, self._starts_record
        for index, stamp, stream, text, search, prefix, said, body, clue in rows:
            try:
                level, may_begin, may_be_json, _, has_sign = clue
                writer = self.writers.behind(stream, prefix) if prefix else plain_writers[stream]
                if has_sign and "\r" in said and self._redraws(writer, stamp, text, said, search):
                    continue
                if has_users_rule:
                    self._decode_by_users_rule(writer, stamp, text, said, body, search)
                    continue
                if holding and self._continues(writer, stamp, text, body):
                    continue

                if may_be_json:
                    if (payload := parse_clean_object(said)) is not None:
                        if holding:
                            self._make_way(writer, stamp)
                        writer.last, level, rank = None, defaults[stream][0], writer.rank
                        add_payload(stamp, stream, said, payload, level, rank, prefix, search)
                        continue
                    level = marked_severity(body)

                if level:
                    why, writer.last = "a marker", (level, stamp, body[_END])
                    may_begin = level in NOTABLE and (
                        may_begin or has_sign or bool(holding) or _may_lead(index, scanned, streams)
                    )
                else:
                    level, why = defaults[stream]
                    may_begin = may_begin or has_sign
                    if may_begin or assumed or writer.last:
                        level, why = self._unmarked(writer, stamp, body, assumed, may_begin)
                if has_sign and body.endswith(ENDINGS):
                    may_begin = True
                if may_begin and self._begins(writer, stamp, text, said, body, search, level, why):
                    continue

                if holding:
                    self._make_way(writer, stamp)
                if search:
                    output.search(stamp, said, writer.rank, None, search, stream)
                if not stream:
                    stamp = own_stamp(stream, body) or stamp
                add_text(stamp, stream, text, level, writer.rank, why)
            except Exception as error:
                self._add_as_it_is(stamp, stream, text, error)

    def _unmarked(
        self,
        writer: Writer,
        stamp: int,
        body: str,
        assumed: Verdict | None,
        may_be_bar: bool,
    ) -> Verdict:
        if assumed:
            return assumed
        if not body or body.isspace():
            return _BLANK
        verdict = self._defaults[writer.stream]
        if writer.last:
            verdict = _continuation(writer, stamp, body) or verdict
        if may_be_bar and verdict[0] != "INFO" and looks_like_bar(body):
            return _BAR
        return verdict

    def _begins(
        self,
        writer: Writer,
        stamp: int,
        text: str,
        said: str,
        body: str,
        search: int,
        level: Severity,
        why: str,
    ) -> bool:
        """Holds a line that starts a record of several, or a message that a trace may follow."""
        is_marked = why == "a marker"
        start = traces.find_start(body, anywhere=not is_marked)
        if not start and (not is_marked or level not in NOTABLE or writer.held):
            return False
        held = Held("lead" if level in ALARMING else "warning", stamp, [text], level, why=why)
        if start:
            held.phase, held.prefix = start
            if is_marked and held.phase == "thrown":
                held.phase = "error"
        elif level == "WARNING" and _quotes_an_error(body):
            held.phase = "thrown"
        is_frame_of_message = why == "a continuation" and body.lstrip().startswith("at ")
        held.marked = level if is_marked or is_frame_of_message else None
        self._begin(writer, held)
        if search and not held.rule:
            self.output.search(stamp, said, writer.rank, None, search, writer.stream)
        return True

    def _redraws(self, writer: Writer, stamp: int, text: str, said: str, search: int) -> bool:
        """The record is what is left on the screen. The samples may be in any of the frames."""
        if may_be_object(said) and parse_clean_object(said) is not None:
            return False
        if not (frame := last_frame(said)):
            return False
        prefix, stream = text[: -len(said)], writer.stream
        frame, rest = split_after_bar(frame)
        if may_be_object(frame):  # it was printed over a bar that had been cleared
            frame, rest = "", frame + rest
        if search:
            if writer.held and not writer.held.rule and looks_like_bar(frame):
                self._close(writer)  # the samples of its lines in doubt come first
            drawn = said[: said.rindex(rest)]
            self.output.search(stamp, drawn, writer.rank, None, WHOLE if rest else search, stream)
        if frame:
            self._decode_one(stamp, stream, prefix + frame, 0, _BAR)
        if rest:
            self._decode_one(stamp, stream, prefix + rest, search)
        return True

    def _decode_by_users_rule(
        self, writer: Writer, stamp: int, text: str, said: str, body: str, search: int
    ) -> None:
        """A line that matches `multiline` starts a record, and any other joins the last."""
        held, starts = writer.held, self._starts_record
        assert starts is not None
        is_first = starts(body) or (writer.process and starts(strip_colours(text)))
        if is_first or held is None or held.phase != MULTILINE:
            marked = marked_severity(body)
            level, why = (
                (marked, "a marker")
                if marked
                else self._unmarked(writer, stamp, body, None, may_be_bar=True)
            )
            held = Held(MULTILINE, stamp, [text], level, marked=marked, why=why)
            self._begin(writer, held)
        else:
            held.last_stamp, held.idle_since, held.foreign_lines = stamp, None, 0
            self._append(writer, held, stamp, text)
        if (rule := traces.rule_started_by(body)) and rule.is_trace:
            held.prove(rule)
        elif search and not (held.rule and (body[:1] in " \t│" or not traces.is_own_message(body))):
            payload = parse_clean_object(said) if may_be_object(said) else None
            self.output.search(stamp, said, writer.rank, payload, search, writer.stream)


def _without_odd(lines: Lines) -> list[str]:
    """A piece may start anywhere in its line, so it must not pass for a sign of srun's labels."""
    return ["" if index in lines.odd else text for index, text in enumerate(lines.texts)]


def _may_lead(index: int, scanned: Scan, streams: list[str]) -> bool:
    """A warning or an error is held, unless the next line is here and is no part of it."""
    if (following := index + 1) == len(streams):
        return True
    _, _, _, may_follow, has_sign = scanned.clues[following]
    return (
        may_follow
        or has_sign
        or streams[following] != streams[index]
        or scanned.prefixes[following] != scanned.prefixes[index]
        or _quotes_an_error(scanned.bodies[index])
    )


def _quotes_an_error(body: str) -> bool:
    """Then the error's message may have further lines, before its frames."""
    return "Error: " in body or "Exception: " in body


def _continuation(writer: Writer, stamp: int, body: str) -> Verdict | None:
    """A message goes on in indented lines, or in any if it ends as in `The config is:`."""
    assert writer.last is not None
    (level, last_stamp, line), writer.last = writer.last, None
    if writer.stream and stamp - last_stamp > _A_SECOND:
        return None
    if body[0] in " \t)]}":
        writer.last = level, stamp, line if body[0].isspace() else body[_END]
    elif line.rstrip()[-1:] not in _ANNOUNCING or traces.is_own_message(body):
        return None
    else:  # with no times to show where the message ends, each line must announce the next
        is_open = writer.stream and traces.in_one_write(last_stamp, stamp)
        writer.last = level, stamp, line if is_open else body[_END]
    return level, "a continuation"
