"""Reads the clocks and the memory around the part of a trial that counts."""

import gc
import resource
import sys
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

Figures: TypeAlias = dict[str, float]


def peak_rss() -> int:
    """In bytes."""
    if sys.platform == "linux":  # where getrusage starts from the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@dataclass
class Meter:
    around: AbstractContextManager[object] = field(default_factory=nullcontext)
    """Such as a profiler."""
    traces_memory: bool = False
    """For the peak of Python's allocations, which shows what is too small for RSS. It is slow."""
    figures: Figures = field(default_factory=dict)

    @contextmanager
    def timing(self, runs: int = 1) -> Iterator[None]:
        """Notes the mean times of that many runs."""
        gc.collect()
        self.figures["rss_before"] = peak_rss()
        if self.traces_memory:
            tracemalloc.start()
        with self.around:
            wall, cpu = time.perf_counter(), time.process_time()
            yield
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        self.figures.update(seconds=wall / runs, cpu_seconds=cpu / runs, rss=peak_rss())
        if self.traces_memory:
            self.figures["allocated"] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
