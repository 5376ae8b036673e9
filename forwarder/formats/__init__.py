"""Parsers and encoders. Nothing here does I/O or reads a clock."""
