"""The forms in which a run's events can be written out."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from capability_runtime.errors import ConfigError, suggest
from capability_runtime.journal.recording import write_recording
from capability_runtime.protocol.events import Event
from capability_runtime.services.recording import write_atif, write_trajectories

Exporter: TypeAlias = Callable[[Sequence[Event], Path], object]

_FORMATS: dict[str, Exporter] = {
    "recording": write_recording,
    "trajectory": write_trajectories,
    "atif": write_atif,
}


def exporter(format: str) -> Exporter:
    if format not in _FORMATS:
        raise ConfigError(f"unknown format '{format}'{suggest(format, _FORMATS)}")
    return _FORMATS[format]
