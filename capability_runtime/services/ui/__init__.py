"""What a user interface needs of a run's events: their state, their wire form and their schema."""

from capability_runtime.services.ui.framing import (
    MEDIA_TYPES,
    event_from_dict,
    event_schema,
    frames,
)
from capability_runtime.services.ui.snapshot import Snapshot

__all__ = ["MEDIA_TYPES", "Snapshot", "event_from_dict", "event_schema", "frames"]
