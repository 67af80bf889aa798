import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.simulation.episode import simulate
from tests.simulation.planted import FAULTS

SCENARIOS = {
    "queue": (
        ("edits", "interrupts", "halts", "kills", "lost commits"),
        ("edits", "moves", "promotions", "demotions", "withdrawals", "holds", "interrupts", "cancels", "stops"),
    ),
    "parking": (
        ("asks", "kills", "stalls"),
        ("parked turns", "approvals and refusals", "questions answered", "takeovers of a turn"),
    ),
    "outbox": (
        ("schedules", "replies", "bad destination", "restarts", "lost commits"),
        ("scheduled messages delivered", "replies", "destination errors", "lost commits", "lost acknowledgements"),
    ),
    "teams": (
        ("teams", "kills", "restarts"),
        ("letters delivered", "teammates' reports delivered", "kills", "restarts"),
    ),
    "steering": (("destructive tool", "typed output", "replies", "kills"), ("calls held back", "replies", "kills")),
    "branches": (("branches", "lost commits"), ("forks", "rewinds", "merges")),
    "outages": (
        ("bad provider", "compaction", "careless compactor", "cuts", "stalls"),
        ("provider errors", "broken streams", "compactions", "cut connections", "stalls past the lease"),
    ),
}
"""The features that its episodes have, and what has to happen in them."""


@pytest.mark.parametrize("seed", range(8))
def test_no_promise_breaks_in_a_seeds_own_plan(seed):
    assert simulate(seed, burst=4).breaches == [], f"python -m tests.simulation --seed {seed} --burst 4 --trace"


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(204, id="a steer is put back ahead of a response that needs approval"),
        pytest.param(271, id="the store is away as a destructive call looks for steers"),
    ],
)
def test_no_promise_breaks_in_a_rare_case(seed):
    assert simulate(seed).breaches == []


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_promise_breaks_in_a_scenario(name):
    """It goes through seeds until everything has happened."""
    (features, wanted), counts = SCENARIOS[name], Counter()
    for seed in range(20):
        result = simulate(seed, features=features, burst=2, pause=0.3)
        assert result.breaches == [], f"simulate({seed}, {features=}, burst=2, pause=0.3, trace=print)"
        counts += result.counts
        if all(counts[what] for what in wanted):
            return
    pytest.fail(f"these never happened: {[what for what in wanted if not counts[what]]}")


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
    plan = {"features": fault.needs, "workers": 2, "burst": 1, "pause": 0.3}
    with monkeypatch.context() as patch:
        fault.plant(patch)
        episodes = (simulate(seed, **plan) for seed in range(30))
        caught = next((each for each in episodes if any(b.startswith(fault.symptoms) for b in each.breaches)), None)
    assert caught
    assert simulate(caught.seed, **plan).breaches == []
