"""Delivers to one Forward server, and works out which chunks it will never take.

The protocol has no refusal. Fluentd drops an oversized chunk in silence, Fluent Bit hangs up on
one, and Fluentd also hangs up when it is merely full. A wrong guess must cost no record, so a
lone record is given up only after the server has several times taken something else in its place.
"""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import takewhile

from forwarder.component.sink import Outcome
from forwarder.errors import ForwarderError
from forwarder.forward.wire import HungUp
from forwarder.lines.metrics.request import MetricRequest
from forwarder.lines.records import RecordDecoder
from forwarder.plugin import Address, Context, LogBatch, Rejected, Retry
from forwarder.sinks.fluentd.config import FluentdConfig
from forwarder.sinks.fluentd.connection import CONNECT_TIMEOUT, AckTimeout, Chunk, Connection

_GRACE = 1.0
_SHORT_GRACE = 0.25  # where a wrong guess only splits a chunk
_STRIKE_GRACES = (0.5, 1.0, 2.0)  # a lone record is tried once with each
_REMEMBER_LIMIT = 600.0
_ONE_AT_A_TIME_FOR = 30.0
_SUSPECT_AFTER = 2  # failures in a row
_SUSPECT_SMALL_AFTER = 4  # a small record is seldom at fault
_SMALLEST_LIMIT = 1 << 10  # a smaller chunk is never taken to be too large
_LARGE = 1 << 16
_MAX_TIMEOUT_FACTOR = 8


class Server:
    def __init__(self, address: Address, config: FluentdConfig, context: Context) -> None:
        self.address, self._config, self._context = address, config, context
        self._connection: Connection | None = None
        self._timeout = float(config.timeout)
        self._failures = 0
        self._one_at_a_time_until = 0.0
        self._limit_until = 0.0
        self._limit = int(config.max_chunk_size)  # in `LogBatch.size`
        self._refused_size = math.inf  # on the wire: the smallest record that was given up
        self._suspect: LogBatch | None = None
        self._strikes = 0
        self._packs_empty = True

    def probe(self) -> None:
        """Raises unless the server acknowledges an empty chunk."""
        try:
            self._expect_ack("forwarder.check")
        except ForwarderError as error:
            self.close()
            raise self._explained(error) from None

    def send(self, batches: Sequence[LogBatch]) -> Iterator[Outcome]:
        """Yields the outcomes of the first batches: one or more, unless it raises `Retry`."""
        if self._limit_until and time.monotonic() > self._limit_until:
            self._limit, self._limit_until = self._config.max_chunk_size, 0.0
            self._refused_size = math.inf
        if not self._fits(batches[0]):
            yield Rejected("the chunk is too large")
            return
        may_be_stale, settled, started = self._connection is not None, 0, time.monotonic()
        try:
            for outcome in self._attempt(batches):
                settled += 1
                yield outcome
        except ForwarderError as error:
            self.close()
            if isinstance(error, HungUp) and may_be_stale and not settled:
                yield from self.send(batches)
                return
            self._count_failure(error)
            if not (settled and isinstance(error, HungUp)):
                raise self._explained(error) from None
        except BaseException:
            self.close()  # it may hold half a frame
            raise
        else:
            self._failures = 0
            needed = max(2 * (time.monotonic() - started), self._config.timeout)
            self._timeout = min(self._timeout, needed)

    def _fits(self, batch: LogBatch) -> bool:
        return batch.size <= self._limit or len(batch) == 1

    def _attempt(self, batches: Sequence[LogBatch]) -> Iterator[Outcome]:
        first = batches[0]
        max_failures = _SUSPECT_AFTER if first.size > _SMALLEST_LIMIT else _SUSPECT_SMALL_AFTER
        if self._failures >= max_failures:
            yield self._diagnose(first)
            return
        connection = self._connect()
        one_at_a_time = time.monotonic() < max(self._one_at_a_time_until, self._limit_until)
        if one_at_a_time or not connection.keepalive:
            yield self._send_alone(first)
            return
        chunks = map(connection.chunk, takewhile(self._fits, batches))
        for chunk in connection.send_chunks(chunks, self._timeout, _GRACE):
            if chunk.acked:
                yield None
            else:
                # Fluentd counts a neighbour's bytes toward a chunk, so this proves no limit yet.
                self._one_at_a_time_until = time.monotonic() + _ONE_AT_A_TIME_FOR
                yield self._dropped(chunk)

    def _send_alone(self, batch: LogBatch) -> Outcome:
        connection = self._connect()
        chunk = connection.chunk(batch)
        known = len(batch) > 1 or chunk.size >= self._refused_size
        grace = _SHORT_GRACE if known else _STRIKE_GRACES[self._strikes_against(batch)]
        if self._takes(chunk, self._timeout, grace):
            self._suspect = None
            return None
        if chunk.size <= max(connection.largest_acked, _SMALLEST_LIMIT):
            self.close()  # size does not explain it; a new connection starts with no such proof
            return self._dropped(chunk)
        return self._too_large(batch, chunk) or self._dropped(chunk)

    def _diagnose(self, batch: LogBatch) -> Outcome:
        """Sends the batch alone, to find out whether it is the cause of repeated failures."""
        try:
            return self._send_alone(batch)
        except (HungUp, AckTimeout) as error:
            self.close()
            if verdict := self._find_fault(batch, hung_up=isinstance(error, HungUp)):
                return verdict
            raise

    def _find_fault(self, batch: LogBatch, *, hung_up: bool) -> Rejected | None:
        strikes, self._suspect = self._strikes_against(batch), None  # any other failure clears them
        chunk = self._connect().chunk(batch)
        self._expect_ack(chunk.tag)
        if not hung_up:  # perhaps a slow link: smaller chunks help, but no record is at fault
            splits = len(batch) > 1 and batch.size > _LARGE
            return Rejected("the chunk may be too large") if splits else None
        if chunk.size > _SMALLEST_LIMIT and self._hangs_up_on_size(chunk):
            self._suspect, self._strikes = batch, strikes
            return self._too_large(batch, chunk)
        # Fluentd hangs up on a record that its output cannot buffer, and also when that buffer is
        # full. Only another record under the same tag tells the two apart.
        if len(batch) > 1:
            return Rejected("the chunk may hold a record that is refused")
        if batch.size < _LARGE and self._failures < _SUSPECT_SMALL_AFTER:
            return None
        if not self._takes(self._reconnect().chunk(self._notice(batch)), self._timeout, _GRACE):
            return None
        self._suspect, self._strikes = batch, strikes
        return self._strike(batch, chunk, "see its log, and check its buffer's chunk_limit_size")

    def _hangs_up_on_size(self, chunk: Chunk) -> bool:
        padded = self._reconnect().empty_chunk(chunk.tag, chunk.size)
        try:
            self._takes(padded, self._timeout, _GRACE)
        except HungUp:
            self.close()
            self._expect_ack(chunk.tag)  # or it went down just then
            return True
        return False

    def _notice(self, refused: LogBatch) -> LogBatch:
        message = f"forwarder: the server refused a record of {refused.size} bytes here"
        decoder = RecordDecoder(refused.origin, MetricRequest(), self._context.warn)
        payload = {"message": message, "severity": "WARNING"}
        notice = decoder.decode_payloads([(time.time_ns(), payload)])[0]
        assert isinstance(notice, LogBatch)
        return notice

    def _too_large(self, batch: LogBatch, chunk: Chunk) -> Rejected | None:
        self._limit_until = time.monotonic() + _REMEMBER_LIMIT
        if len(batch) == 1:
            rejected = self._strike(batch, chunk, "raise its chunk_size_limit", self._refused_size)
            if rejected:
                self._refused_size = min(self._refused_size, chunk.size)
            return rejected
        self._limit = min(self._limit, batch.size // 2)
        self._context.warn(
            "chunk_too_large",
            f"{self.address} does not take a chunk of {chunk.size} bytes, so smaller ones are "
            "sent; raise its chunk_size_limit, or set `max_chunk_size` below that",
        )
        return Rejected("the chunk is too large")

    def _strikes_against(self, batch: LogBatch) -> int:
        return self._strikes if batch == self._suspect else 0

    def _strike(
        self, batch: LogBatch, chunk: Chunk, remedy: str, refused_size: float = math.inf
    ) -> Rejected | None:
        self._suspect, self._strikes = batch, self._strikes_against(batch) + 1
        if self._strikes < len(_STRIKE_GRACES) and chunk.size < refused_size:
            return None
        self._suspect = None
        return Rejected(
            f"{self.address} takes other chunks, but not a record of {chunk.size} bytes; {remedy}"
        )

    def _expect_ack(self, tag: str) -> None:
        timeout = min(self._timeout, CONNECT_TIMEOUT)
        try:
            acked = self._takes(self._connect().empty_chunk(tag), timeout, _GRACE)
        except HungUp:  # Fluent Bit takes an empty list of entries, but no empty PackedForward
            self.close()
            self._packs_empty = not self._packs_empty
            acked = self._takes(self._connect().empty_chunk(tag), timeout, _GRACE)
        if not acked:
            raise AckTimeout("it skipped an ack")

    def _takes(self, chunk: Chunk, timeout: float, grace: float) -> bool:
        connection = self._connect()
        [sent] = connection.send_chunks([chunk], timeout, grace)
        if not connection.keepalive:
            self.close()
        return sent.acked

    def _count_failure(self, error: ForwarderError) -> None:
        if isinstance(error, HungUp | AckTimeout):
            self._failures += 1
        if self._failures >= _SUSPECT_AFTER:
            self._one_at_a_time_until = time.monotonic() + _ONE_AT_A_TIME_FOR
        if isinstance(error, AckTimeout):
            # Otherwise a server that is slower than the timeout would never be heard.
            self._timeout = min(2 * self._timeout, _MAX_TIMEOUT_FACTOR * self._config.timeout)

    def _dropped(self, chunk: Chunk) -> Retry:
        return Retry(
            f"{self.address} dropped a chunk of {chunk.size} bytes with no ack; "
            "see its log, and check its chunk_size_limit"
        )

    def _explained(self, error: ForwarderError) -> Retry:
        problem = str(error)
        if isinstance(error, HungUp):
            needs = "a client certificate in `tls.cert_file`" if self._config.tls else "`tls`"
            problem = (
                f"it closed the connection ({error}); see its log: it may be restarting or full, "
                f"or need {needs}"
            )
        elif isinstance(error, AckTimeout):
            problem += "; check that it is a Forward server, and not overloaded"
        return Retry(f"{self.address}: {problem}")

    def _connect(self) -> Connection:
        if self._connection is None:
            self._connection = Connection(self.address, self._config, packs_empty=self._packs_empty)
        return self._connection

    def _reconnect(self) -> Connection:
        """Opens a new connection, as a server that closes after each ack would mislead a probe."""
        self.close()
        return self._connect()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
