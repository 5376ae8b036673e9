"""The `trials` section."""

from typing import Annotated

from forwarder.settings import Settings, doc


class TrialsConfig(Settings, frozen=True, kw_only=True):
    max_trials: Annotated[int, doc("The oldest trials beyond this many are dropped.", ge=1)] = (
        10_000
    )
