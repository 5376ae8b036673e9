"""The pieces that configuration classes are made of."""

from forwarder.settings.rules import Rule, Selection
from forwarder.settings.types import (
    Address,
    Duration,
    Invalid,
    Pattern,
    Secret,
    Settings,
    Size,
    doc,
)

__all__ = [
    "Address",
    "Duration",
    "Invalid",
    "Pattern",
    "Rule",
    "Secret",
    "Selection",
    "Settings",
    "Size",
    "doc",
]
