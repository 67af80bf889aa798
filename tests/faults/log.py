"""All that was seen of a round from outside, as JSON data. The judge is given nothing else."""

import asyncio
import time
from collections import defaultdict

KINDS = ("told", "requests", "tools", "replies", "faults", "trouble", "output")
"""What senders were told; the logs of the provider, the tools and the destination; the faults that were caused; what
went wrong in plain sight; and what the workers printed."""


class Log:
    def __init__(self):
        self.entries = {kind: [] for kind in KINDS}
        self._waiting = defaultdict(list)

    def add(self, kind, /, **fields):
        entry = {"at": time.monotonic(), **fields}
        self.entries[kind].append(entry)
        for topic in (kind, (kind, fields.get("session"))):
            for future in self._waiting.pop(topic, ()):
                if not future.done():
                    future.set_result(entry)
        return entry

    async def next(self, topic, seconds):
        """The next entry of a kind, or of a `(kind, session)`, if one comes in time."""
        future = asyncio.get_running_loop().create_future()
        self._waiting[topic].append(future)
        await asyncio.wait([future], timeout=seconds)
        return future.result() if future.done() else None
