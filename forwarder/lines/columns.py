"""Whole lines, as the framer hands them to the decoder."""

from typing import Literal, NamedTuple

STDOUT, STDERR, NO_STREAM = "o", "e", ""  # single characters cost no allocation
STREAM_NAMES = {STDOUT: "stdout", STDERR: "stderr", NO_STREAM: None}
STREAM_KEYS = {name: key for key, name in STREAM_NAMES.items()}


class Odd(NamedTuple):
    """How a line differs from one that was printed whole."""

    kind: Literal["piece", "old frames", "cut", "stalled"]  # the last two never got their end
    piece: tuple[int, bool] = (0, False)  # its number, and whether it is the last


class Lines(NamedTuple):
    """Columns, with one item for each line."""

    stamps: list[int]
    streams: list[str]
    texts: list[str]
    odd: dict[int, Odd]  # by index

    @classmethod
    def empty(cls) -> "Lines":
        return cls([], [], [], {})

    def add(self, stamp: int, stream: str, data: bytes | bytearray, odd: Odd | None = None) -> None:
        if odd:
            self.odd[len(self.texts)] = odd
        self.stamps.append(stamp)
        self.streams.append(stream)
        self.texts.append(data.decode(errors="replace"))

    def extend(self, stamps: list[int], streams: list[str], texts: list[str]) -> None:
        self.stamps.extend(stamps)
        self.streams.extend(streams)
        self.texts.extend(texts)

    def part(self, start: int, stop: int) -> "Lines":
        if start == 0 and stop >= len(self.texts):
            return self
        odd = {index - start: odd for index, odd in self.odd.items() if start <= index < stop}
        return Lines(self.stamps[start:stop], self.streams[start:stop], self.texts[start:stop], odd)
