"""Follows a file or a folder through a decoder into the journals. Sources share these."""
