"""Temporal as a scheduler, and not as a second interpreter.

A small workflow for each run holds its timer and its wake-ups, and an activity advances the run by
id until it parks or ends. The journal stays the only truth, and nothing but ids crosses Temporal.
"""

from capability_runtime.extras import require_extra

require_extra("temporalio", "temporal")

from capability_runtime.temporal.scheduler import TemporalScheduler  # noqa: E402
from capability_runtime.temporal.worker import TemporalWorker  # noqa: E402

__all__ = ["TemporalScheduler", "TemporalWorker"]
