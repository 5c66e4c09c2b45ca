"""Our side of `make bench` at a tiny size. Each workload checks its own results and calls."""

import pytest

from benchmarks.overhead import work
from benchmarks.overhead.comparison import Outcome
from benchmarks.overhead.once import once
from benchmarks.overhead.processes import measure
from benchmarks.overhead.workloads import OURS, WORKLOADS


@pytest.mark.parametrize("name", [name for name, it in WORKLOADS.items() if it.trial])
def test_each_workload_runs(name):
    assert once(name, 5, repeat=False).keys() >= {"seconds", "rss"}
    assert work.calls.total() > 0


def test_the_import_is_measured_in_a_process_of_its_own():
    assert "seconds" in measure(WORKLOADS["import"], OURS, 1)


def test_a_wrong_result_is_not_measured(monkeypatch):
    monkeypatch.setattr(work, "increment", lambda x: x + 2)
    with pytest.raises(AssertionError, match=r"\[10, 10\]"):
        once("chain", 5, repeat=False)


@pytest.mark.parametrize(
    ("seconds", "rss", "is_met"), [(1, 99, True), (1.1, 99, False), (1, 100, False)]
)
def test_a_target_is_judged_against_the_best_peer(seconds, rss, is_met):
    found = {
        OURS: [{"seconds": seconds, "rss": rss}],
        "fast": [{"seconds": 7, "rss": 200}],
        "small": [{"seconds": 70, "rss": 100}],
        "stopped": [],
    }
    assert Outcome(WORKLOADS["concurrent"], 1, found).reaches(7) is is_met
