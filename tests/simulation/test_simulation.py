import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.simulation.episode import simulate
from tests.simulation.planted import FAULTS

EVERYTHING = (
    *("edits", "moves", "promotions", "demotions", "withdrawals", "holds", "interrupts", "cancels", "stops", "resumes"),
    *("parked turns", "approvals and refusals", "questions answered", "schedules", "replies", "compactions"),
    *("forks", "rewinds", "merges", "letters delivered", "teammates' turns"),
    *("kills", "stalls past the lease", "restarts", "lost commits", "lost acknowledgements", "cut connections"),
    *("takeovers of a turn", "provider errors", "broken streams", "destination errors"),
)


def test_no_promise_breaks():
    """It goes through seeds until everything has happened."""
    counts = Counter()
    for seed in range(60):
        result = simulate(seed, burst=4)
        assert result.breaches == [], f"python -m tests.simulation --seed {seed} --burst 4 --trace"
        counts += result.counts
        if seed >= 12 and all(counts[what] for what in EVERYTHING):
            return
    pytest.fail(f"these never happened: {[what for what in EVERYTHING if not counts[what]]}")


def test_a_seed_gives_the_same_trace_in_any_process():
    command = [sys.executable, "-m", "tests.simulation", "--seed", "43", "--burst", "2", "--trace"]
    printed = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "1"}, capture_output=True, text=True).stdout
    first, second = [], []
    result = simulate(43, burst=2, trace=first.append)
    assert simulate(3, burst=2).digest != result.digest
    simulate(43, burst=2, trace=second.append)
    assert first == second == printed.splitlines()[:-1]
    assert result.counts["kills"] and result.counts["teammates' turns"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(monkeypatch, name):
    fault = FAULTS[name]
    fault.plant(monkeypatch)
    episodes = (simulate(seed, features=fault.needs, workers=2, burst=1, pause=0.3) for seed in range(60))
    assert any(breach.startswith(fault.symptoms) for result in episodes for breach in result.breaches)
