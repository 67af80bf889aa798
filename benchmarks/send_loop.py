"""Prints the sends a second of the `MessageQueue` in the module named on the command line, in any environment."""

import asyncio
import sys
import time
from importlib import import_module

SENDS = 20_000


async def main(module: str) -> None:
    make = import_module(module).MessageQueue
    for _ in sys.stdin:  # One round for each line, so that two processes can take turns.
        queue = make(max_pending=None)
        start = time.perf_counter()
        for _ in range(SENDS):
            await queue.steer("look at the other file")
        print(SENDS / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
