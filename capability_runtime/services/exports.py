"""The forms in which a run's events can be written out."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from capability_runtime.errors import ConfigError, suggest
from capability_runtime.protocol.events import Event
from capability_runtime.replay.recordings import write_recording

Exporter: TypeAlias = Callable[[Sequence[Event], Path], object]


def exporter(format: str) -> Exporter:
    """Return the function that writes a format. Raises `ConfigError` for an unknown one."""
    from capability_runtime.services.recording import write_atif, write_trajectories

    formats: dict[str, Exporter] = {
        "recording": write_recording,
        "trajectory": write_trajectories,
        "atif": write_atif,
    }
    if format not in formats:
        raise ConfigError(f"unknown format '{format}'{suggest(format, formats)}")
    return formats[format]
