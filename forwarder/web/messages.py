"""Requests, responses and refusals, as the routes see them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs

import orjson

_MAX_PARAMETERS = 1000


class Refusal(Exception):
    """Ends a request with a status, and a message that gives the cause and the remedy."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


@dataclass
class Response:
    body: bytes | Iterable[bytes]
    content_type: str = "text/plain; charset=utf-8"
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def json_response(value: Any, status: int = 200) -> Response:
    body = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
    return Response(body, "application/json", status)


class Request:
    def __init__(self, environ: dict[str, Any]) -> None:
        self.environ = environ
        self.method: str = environ["REQUEST_METHOD"]
        self.path: str = environ["PATH_INFO"].encode("latin-1").decode(errors="replace")
        self.caller: str = environ.get("REMOTE_ADDR", "")

    def header(self, name: str) -> str:
        key = name.upper().replace("-", "_")
        return str(self.environ.get(f"HTTP_{key}") or self.environ.get(key) or "")

    @cached_property
    def parameters(self) -> dict[str, list[str]]:
        query = self.environ.get("QUERY_STRING", "").encode("latin-1").decode(errors="replace")
        try:
            return parse_qs(query, keep_blank_values=True, max_num_fields=_MAX_PARAMETERS)
        except ValueError:
            raise Refusal(400, f"over {_MAX_PARAMETERS} parameters; send fewer") from None

    def allow_only(self, *names: str) -> None:
        """A misspelt filter would otherwise give a wrong answer that looks right."""
        if unknown := sorted(self.parameters.keys() - names):
            known = f"use {', '.join(names)}" if names else "this route takes none"
            raise Refusal(400, f"unknown parameter {unknown[0]!r}; {known}")

    def texts(self, name: str) -> list[str]:
        return self.parameters.get(name, [])

    def text(self, name: str) -> str | None:
        return next(reversed(self.texts(name)), None)

    def number(self, name: str, default: int, least: int, most: int) -> int:
        if (text := self.text(name)) is None:
            return default
        if not (text.isascii() and text.isdigit() and len(text) < 20) or not (
            least <= int(text) <= most
        ):
            raise Refusal(400, f"{name} is {text!r}; give a whole number from {least} to {most}")
        return int(text)

    def body(self) -> bytes:
        return bytes(self.environ["wsgi.input"].read())
