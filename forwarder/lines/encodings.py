"""Turns a file's bytes into text, whether it was saved as UTF-8, UTF-16 or UTF-32."""

import codecs
import json
import re

import msgspec

_HEAD = 4  # the bytes that `json.detect_encoding` goes by
_NOT_TEXT = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f\ue000-\uf8ff]")  # controls, private use


def encoding_of(head: bytes) -> str:
    # The library takes any early zero for a part of a wide character. But one alone is binary
    # output at the start of a log, and four are the hole that a truncation leaves.
    is_stray = 0 in head[:2] and head[:_HEAD].count(0) in (1, _HEAD)
    return "utf-8" if is_stray else json.detect_encoding(head)


def to_text(data: bytes) -> str:
    """A whole file, or its start."""
    return data.decode(encoding_of(data), "replace")


class Transcoder(msgspec.Struct, omit_defaults=True):
    """Turns a file that arrives in pieces into UTF-8. Its fields are its state, and are saved."""

    encoding: str | None = None  # set it to None before the next file
    undecoded: bytes = b""
    codec_state: int = 0

    def to_utf8(self, data: bytes, *, final: bool = False) -> bytes:
        data, self.undecoded = self.undecoded + data, b""
        is_start = self.encoding is None
        if is_start and (not data or (len(data) < _HEAD and not final and not _is_line(data))):
            self.undecoded = data
            return b""
        self.encoding = self.encoding or encoding_of(data)
        if self.encoding == "utf-8":
            return data
        decoder = codecs.getincrementaldecoder(self.encoding)("replace")
        if not is_start:
            decoder.setstate((b"", self.codec_state))
        text = decoder.decode(data, final)
        self.undecoded, self.codec_state = decoder.getstate()
        return text.encode()


def _is_line(head: bytes) -> bool:
    """A lone newline, or one beside a zero, may be a part of a wide character."""
    return head[1:].endswith(b"\n") and 0 not in head


def is_binary(head: bytes) -> bool:
    """Whether a file that starts so is no text. A hole of zeros before the text is allowed."""
    text = to_text(head).lstrip("\0")
    is_undecodable = text.count("\ufffd") > 2 + len(text) * 0.9
    return is_undecodable or len(_NOT_TEXT.findall(text)) > 2 + len(text) // 50
