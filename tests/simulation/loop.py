"""An event loop whose time jumps to the next timer, and whose processes can be frozen between any two steps."""

import asyncio
import contextvars
import heapq
import itertools

MAX_STEPS = 3_000_000
"""Many times what an episode takes, so more means that something spins."""

running_process = contextvars.ContextVar("process", default=None)


class SpinningError(Exception):
    pass


class Process:
    """The tasks and callbacks that descend from its `start`."""

    def __init__(self, name):
        self.name = name
        self.frozen = False
        self.backlog = []
        self.context = contextvars.Context()
        self.context.run(running_process.set, self)

    def start(self, work):
        return asyncio.get_running_loop().create_task(work, context=self.context.copy())

    def freeze(self):
        """Nothing of it runs until `thaw`, not even a `finally`. Without a thaw, that is a kill."""
        self.frozen = True

    def thaw(self):
        self.frozen, backlog, self.backlog = False, self.backlog, []
        asyncio.get_running_loop().run_next(backlog)


class _Task(asyncio.Task):
    """Sets of tasks are otherwise in the order of their addresses, which no seed fixes."""

    def __init__(self, work, number, **options):
        self.number = number
        super().__init__(work, **options)

    def __hash__(self):
        return self.number


class Loop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.steps = 0
        self.max_steps = MAX_STEPS
        self._numbers = itertools.count()

    def time(self):
        return self.now

    def create_task(self, coro, **options):
        return _Task(coro, next(self._numbers), loop=self, **options)

    def run_in_executor(self, executor, func, *args):
        raise RuntimeError(f"{func} wants a thread, which no seed could replay")

    def run_next(self, handles):
        self._ready.extend(handles)

    def _write_to_self(self):
        pass

    def _run_once(self):
        ready, timers = self._ready, self._scheduled
        while timers and (not ready or timers[0].when() <= self.now):
            timer = heapq.heappop(timers)
            if not timer.cancelled():
                self.now = max(self.now, timer.when())
                ready.append(timer)
        if not (ready or self._stopping):
            raise SpinningError("every task waits for another")
        self.steps += len(ready)
        if self.steps > self.max_steps:
            raise SpinningError(f"{self.steps:,} steps have not ended it")
        for _ in range(len(ready)):
            handle = ready.popleft()
            if handle._cancelled:
                continue
            if (process := handle._context.get(running_process)) and process.frozen:
                process.backlog.append(handle)
            else:
                handle._run()
