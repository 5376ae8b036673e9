"""Tells a text file's encoding from its first bytes."""

import codecs

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
SNIFF_LENGTH = 4


def detect_encoding(head: bytes) -> tuple[str, int]:
    """The codec's name, and the length of the byte order mark to skip."""
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return encoding, len(bom)
    zeros = [byte == 0 for byte in head[:SNIFF_LENGTH]]
    if zeros == [False, True, False, True]:
        return "utf-16-le", 0
    if zeros == [True, False, True, False]:
        return "utf-16-be", 0
    return "utf-8", 0
