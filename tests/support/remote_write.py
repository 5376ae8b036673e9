"""A remote write receiver on loopback, which can be made to fail.

It hands requests to a real Prometheus, or else applies Prometheus's rules itself. The tests of the
ordering rules run both ways, which keeps the imitation honest.
"""

import http.client
import math
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cramjam
from google.protobuf import descriptor_pb2, message_factory, text_format

_SCHEMA = """
name: "remote_write.proto" syntax: "proto3"
message_type { name: "Label"
  field { name: "name" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING } }
message_type { name: "Sample"
  field { name: "value" number: 1 type: TYPE_DOUBLE } field { name: "timestamp" number: 2 type: TYPE_INT64 } }
message_type { name: "TimeSeries"
  field { name: "labels" number: 1 label: LABEL_REPEATED type_name: "Label" }
  field { name: "samples" number: 2 label: LABEL_REPEATED type_name: "Sample" } }
message_type { name: "WriteRequest"
  field { name: "timeseries" number: 1 label: LABEL_REPEATED type_name: "TimeSeries" } }
"""
WriteRequest = message_factory.GetMessages(
    [text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())]
)["WriteRequest"]
_HOUR_MS = 3_600_000


class RemoteWriteServer:
    """Use it in a `with`. `answer(number)` may give the status, text and headers with which to
    turn a request away. After `lose_answer(number)`, it is handled and the connection is cut."""

    def __init__(self, prometheus=None):
        self.prometheus, self.headers, self.stored = prometheus, [], {}
        self.answer = self.lose_answer = lambda number: None
        outer = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                number = len(outer.headers)
                outer.headers.append(self.headers)
                status, text, headers = outer.answer(number) or (
                    *outer._handle(body, self.headers),
                    {},
                )
                if outer.lose_answer(number):
                    self.close_connection = True
                    return
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(text)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(text.encode())

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/v1/write"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def points(self, series="training_metric", /, **labels):
        """Milliseconds and values."""
        if self.prometheus:
            matchers = ",".join(f'{name}="{value}"' for name, value in labels.items())
            return self.prometheus.points(f"{series}{{{matchers}}}")
        wanted = {("__name__", series), *labels.items()}
        return [
            point for key, points in self.stored.items() if wanted <= set(key) for point in points
        ]

    def _handle(self, body, headers):
        if not self.prometheus:
            return self._store(WriteRequest.FromString(bytes(cramjam.snappy.decompress_raw(body))))
        with closing(http.client.HTTPConnection("127.0.0.1", self.prometheus.port)) as connection:
            connection.request("POST", "/api/v1/write", body, dict(headers))
            response = connection.getresponse()
            return response.status, response.read().decode()

    def _store(self, request):
        newest = max((points[-1][0] for points in self.stored.values()), default=None)
        taken = []
        for series in request.timeseries:
            key = tuple((label.name, label.value) for label in series.labels)
            if list(key) != sorted(dict(key).items()) or not all(value for _, value in key):
                return 400, "labels are not sorted, unique and non-empty"
            last_ms, last_value = self.stored.get(key, [(-math.inf, None)])[-1]
            for sample in series.samples:
                newest = newest or sample.timestamp
                if sample.timestamp < newest - _HOUR_MS:
                    return 400, "out of bounds"
                if sample.timestamp < last_ms:
                    return 400, "out of order sample"
                if sample.timestamp == last_ms and repr(sample.value) != repr(last_value):
                    return 400, "duplicate sample for timestamp"
                taken.append((key, sample))
        for key, sample in taken:
            points = self.stored.setdefault(key, [])
            if not points or sample.timestamp > points[-1][0]:  # Prometheus skips the rest silently
                points.append((sample.timestamp, sample.value))
        return 204, ""
