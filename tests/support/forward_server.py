"""An acking Forward server that behaves as Fluentd does, and can be stopped, slowed and hung.

    with ForwardServer() as server:
        forwarder(sinks={"out": {"type": "fluentd", "address": server.address}}, ...)
        server.wait_for(10)
        server.messages()

It shares no code with the product.
"""

import gzip
import hashlib
import os
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import msgpack

from tests.support.programs import wait_for


class Entry(NamedTuple):
    tag: str
    time_ns: int
    record: dict


class Chunk(NamedTuple):
    tag: str
    body: bytes
    options: dict
    received_at: float  # time.time()

    def entries(self):
        gzipped = self.options.get("compressed") == "gzip"
        unpacker = msgpack.Unpacker(max_buffer_size=0)
        unpacker.feed(gzip.decompress(self.body) if gzipped else self.body)
        entries = []
        for stamp, record in unpacker:
            assert stamp.code == 0, "not an EventTime"
            seconds, nanoseconds = struct.unpack(">II", stamp.data)
            entries.append(Entry(self.tag, seconds * 10**9 + nanoseconds, record))
        assert len(entries) == self.options["size"]
        return entries


class ForwardServer:
    """These attributes may be changed while it runs.

    delay: seconds to wait before taking each chunk.
    hung: it accepts connections, and neither reads nor answers.
    acking: when false it keeps chunks and acks none, as if the acks were lost.
    full: it hangs up on any chunk with records, as Fluentd does when its buffer is full.
    poison: it hangs up on a chunk that holds these bytes, as Fluentd does when its output raises.
    chunk_size_limit: larger chunks are dropped with no ack, or with `hang_up` end the connection.
    """

    def __init__(
        self,
        host="127.0.0.1",
        port=0,
        *,
        unix_path=None,
        tls=None,
        shared_key=None,
        keepalive=True,
        delay=0.0,
        chunk_size_limit=None,
        hang_up=False,
    ):
        self.host, self.port, self.unix_path = host, port, unix_path
        self.tls, self.shared_key, self.keepalive = tls, shared_key, keepalive
        self.delay, self.chunk_size_limit, self.hang_up = delay, chunk_size_limit, hang_up
        self.hung, self.acking, self.full, self.poison = False, True, False, None
        self.chunks, self.dropped, self.connections = [], 0, 0
        self._entries, self._decoded = [], 0
        self._listener, self._sockets, self._threads = None, [], []

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def address(self):
        if self.unix_path:
            return f"unix:{self.unix_path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def start(self):
        """After `stop`, it listens on the same port again and keeps what it received."""
        if self.unix_path:
            self._listener = socket.create_server(str(self.unix_path), family=socket.AF_UNIX)
        else:
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            self._listener = socket.create_server((self.host, self.port), family=family)
            self.port = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, args=[self._listener], daemon=True)
        self._acceptor.start()
        return self

    def stop(self):
        """Refuses new connections and cuts the open ones."""
        listener, self._listener = self._listener, None
        if listener is None:
            return
        listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        listener.close()
        for connection in self._sockets:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._sockets, self._threads = [], []
        if self.unix_path:
            os.unlink(self.unix_path)

    def restart(self):
        self.stop()
        self.start()

    @property
    def count(self):
        """Records received, without decoding them."""
        return sum(chunk.options["size"] for chunk in self.chunks[:])

    def wait_for(self, count, timeout=60):
        wait_for(lambda: self.count >= count, timeout, f"{count} records")

    def entries(self):
        for chunk in self.chunks[self._decoded :]:
            self._entries += chunk.entries()
            self._decoded += 1
        return self._entries[:]

    def records(self):
        return [entry.record for entry in self.entries()]

    def messages(self):
        return [entry.record.get("message") for entry in self.entries()]

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                connection = listener.accept()[0]
                if not self.unix_path:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self.tls:
                    connection = self.tls.wrap_socket(
                        connection, server_side=True, do_handshake_on_connect=False
                    )
                self.connections += 1
                self._sockets.append(connection)
                self._threads.append(
                    threading.Thread(target=self._serve, args=[connection], daemon=True)
                )
                self._threads[-1].start()

    def _serve(self, connection):
        with connection, suppress(OSError, StopIteration):
            frames = self._frames(connection)
            if self.shared_key and not self._shake_hands(connection, frames):
                return
            for (tag, body, options), size in frames:
                self._stall(time.monotonic() + self.delay)
                if self._listener is None or (self.full and body):
                    return
                if self.poison and self.poison in body:
                    return
                if self.chunk_size_limit and size > self.chunk_size_limit:
                    self.dropped += 1
                    if self.hang_up:
                        return
                    continue
                if body:
                    self.chunks.append(Chunk(tag, body, options, time.time()))
                if self.acking:
                    connection.sendall(msgpack.packb({"ack": options["chunk"]}))
                if not self.keepalive:
                    return

    def _stall(self, until=0.0):
        while self._listener and (self.hung or time.monotonic() < until):
            time.sleep(0.005)

    def _frames(self, connection):
        unpacker, start = msgpack.Unpacker(max_buffer_size=0), 0
        while data := connection.recv(1 << 18):
            unpacker.feed(data)
            for frame in unpacker:
                size, start = unpacker.tell() - start, unpacker.tell()
                yield frame, size
            self._stall()

    def _shake_hands(self, connection, frames):
        nonce = os.urandom(16)
        helo = ["HELO", {"nonce": nonce, "auth": b"", "keepalive": self.keepalive}]
        connection.sendall(msgpack.packb(helo))
        ping, _ = next(frames)

        def digest(hostname):
            text = (ping[2] + hostname).encode() + nonce + self.shared_key.encode()
            return hashlib.sha512(text).hexdigest()

        known = ping[0] == "PING" and ping[3] == digest(ping[1])
        pong = (
            [True, "", "server", digest("server")]
            if known
            else [False, "shared_key mismatch", "", ""]
        )
        connection.sendall(msgpack.packb(["PONG", *pong]))
        return known
