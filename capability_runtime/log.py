"""Logging through structlog, silent until the host configures it."""

import sys
from typing import Literal


def enabled() -> bool:
    # A host that has configured structlog has imported it; others are spared the import.
    return "structlog" in sys.modules and bool(sys.modules["structlog"].is_configured())


def log(level: Literal["debug", "info", "warning", "error"], event: str, **fields: object) -> None:
    if enabled():
        getattr(sys.modules["structlog"].get_logger("capability_runtime"), level)(event, **fields)
