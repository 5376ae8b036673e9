"""The `file` source: plain text and JSON lines, followed across rotation."""

from forwarder.sources.file.source import FileSource, FileSourceConfig

__all__ = ["FileSource", "FileSourceConfig"]
