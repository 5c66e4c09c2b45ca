"""A run is its journal: one append-only list of events with one writer.

An event is stored before it is announced, and whatever else is known of a run (its state, its
report, its recording) is derived from those events.
"""

from capability_runtime.journal.memory import MemoryStore
from capability_runtime.journal.sqlite import SQLiteStore
from capability_runtime.protocol.events import (
    CallFinished,
    CallStarted,
    Custom,
    Decided,
    Event,
    ItemFinished,
    LoopStarted,
    ModelFinished,
    ModelStarted,
    ReasoningDelta,
    RunFinished,
    RunForked,
    RunPinned,
    RunResumed,
    RunStarted,
    RunSuspended,
    RunWaiting,
    StepFinished,
    StepRetrying,
    StepStarted,
    StreamRestarted,
    TextDelta,
    ToolFinished,
    ToolStarted,
    WaitAnswered,
    WaitOpened,
    WaitWithdrawn,
)
from capability_runtime.protocol.store import Lease, Mail, RunInfo, Store

__all__ = [
    "CallFinished",
    "CallStarted",
    "Custom",
    "Decided",
    "Event",
    "ItemFinished",
    "Lease",
    "LoopStarted",
    "Mail",
    "MemoryStore",
    "ModelFinished",
    "ModelStarted",
    "ReasoningDelta",
    "RunFinished",
    "RunForked",
    "RunInfo",
    "RunPinned",
    "RunResumed",
    "RunStarted",
    "RunSuspended",
    "RunWaiting",
    "SQLiteStore",
    "StepFinished",
    "StepRetrying",
    "StepStarted",
    "Store",
    "StreamRestarted",
    "TextDelta",
    "ToolFinished",
    "ToolStarted",
    "WaitAnswered",
    "WaitOpened",
    "WaitWithdrawn",
]
