"""A cheap Forward receiver that acks every chunk and counts the entries that are really in it."""

import socketserver
import threading
import time
from typing import Any

import msgpack


class Receiver(socketserver.ThreadingTCPServer):
    """With `timed`, it also notes how long each record took since its `sent` time."""

    daemon_threads = True

    def __init__(self, *, timed: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port = self.server_address[1]
        self.timed, self.count = timed, 0
        self.delays: list[float] = []
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Connection(socketserver.BaseRequestHandler):
    server: Receiver

    def handle(self) -> None:
        frames = msgpack.Unpacker(max_buffer_size=1 << 28, strict_map_key=False)
        try:
            while data := self.request.recv(1 << 20):
                frames.feed(data)
                for _tag, entries, options in frames:
                    self._take(entries)
                    self.request.sendall(msgpack.packb({"ack": options["chunk"]}))
        except ConnectionError:
            pass

    def _take(self, entries: Any) -> None:
        now, server = time.time(), self.server
        if isinstance(entries, bytes):
            unpacker = msgpack.Unpacker(max_buffer_size=1 << 28, strict_map_key=False)
            unpacker.feed(entries)
            size, entries = len(entries), list(unpacker) if server.timed else []
            while unpacker.tell() < size:
                entries.append(unpacker.skip())
        with server.lock:
            server.count += len(entries)
            if server.timed:
                server.delays += [now - record["sent"] for _, record in entries]
