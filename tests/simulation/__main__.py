import argparse
import gc
import itertools
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

from pytest import MonkeyPatch

from tests.simulation.episode import simulate
from tests.simulation.planted import FAULTS

CHUNK = 20


def main():
    os.environ["PYDANTIC_AI_NO_BANNER"] = os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("--messages", type=int, default=10_000, help="go through seeds until this many are accepted")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--burst", type=int, help="the most messages sent in one go; by default each seed chooses")
    parser.add_argument("--trace", action="store_true", help="replay only that seed, and print all that happens")
    parser.add_argument("--log", type=Path, help=f"add a line to it every {CHUNK} seeds, and go on from those it has")
    parser.add_argument("--plant", choices=FAULTS, metavar="FAULT", help="of planted.py; stop at the first breach")
    options = parser.parse_args()
    if options.plant and options.log:
        parser.error("--plant cannot go with --log, which would mix its breaches with real ones")
    if options.plant:
        FAULTS[options.plant].plant(MonkeyPatch())
    overruled = {"burst": options.burst} if options.burst else {}
    if options.trace:
        result = simulate(options.seed, trace=print, **overruled)
        print(*result.breaches, f"{len(result.breaches)} breaches; trace {result.digest}", sep="\n")
        return bool(result.breaches)
    return run(options.messages, options.seed, overruled, options.log, until_broken=bool(options.plant))


def run(messages, first, overruled, log, until_broken):
    chunks = [json.loads(line) for line in log.read_text().splitlines()] if log and log.exists() else []
    seeds = itertools.count(chunks[-1]["seeds"][1] + 1 if chunks else first)
    counts = sum((Counter(chunk["counts"]) for chunk in chunks), Counter())
    while counts["messages"] < messages:
        chunk = run_chunk(seeds, overruled, messages - counts["messages"], 1 if until_broken else CHUNK)
        chunks.append(chunk)
        counts.update(chunk["counts"])
        if log:
            with log.open("a") as file:
                print(json.dumps(chunk), file=file)
        if until_broken and chunk["breaches"]:
            break
    print(*(f"{count:>12,} {what}" for what, count in sorted(counts.items())), sep="\n")
    broken = [seed for chunk in chunks for seed in chunk["breaches"]]
    seconds = sum(chunk["seconds"] for chunk in chunks)
    print(f"{len(broken)} episodes had a breach, in {seconds:.0f} s of CPU")
    if broken:
        print(f"To replay one, run this again with: --seed {broken[0]} --trace")
    return bool(broken)


def run_chunk(seeds, overruled, messages, size):
    counts, breaches, done, started = Counter(), {}, [], time.process_time()
    gc.collect()
    while len(done) < size and counts["messages"] < messages:
        done.append(seed := next(seeds))
        result = simulate(seed, **overruled)
        counts += result.counts
        if result.breaches:
            breaches[seed] = result.breaches[:5]
            print(f"seed {seed}: {result.breaches[0].splitlines()[0]}", flush=True)
    return {
        "seeds": [done[0], done[-1]],
        "seconds": time.process_time() - started,
        "counts": counts,
        "breaches": breaches,
    }


sys.exit(main())
