"""The worker processes, and what is done to them."""

import asyncio

from midrun import Session, SessionPool, StoreError
from tests.simulation.database import LEASE, Link
from tests.simulation.loop import Process

URL = "postgresql://simulated"


class Worker(Process):
    """Its `link` is what `open_store` gives inside it."""

    def __init__(self, fleet, serve):
        super().__init__(fleet.logs.name("w"))
        self.leave = asyncio.get_running_loop().create_future()
        self.serve = serve
        self.link = Link(fleet.database, self, fleet.random, lambda: fleet.trouble(self), lambda: fleet.in_flight(self))
        self.task = self.start(self._live(fleet))

    async def _live(self, fleet):
        host = self.serve()
        while True:
            try:
                await host.__aenter__()
                break
            except StoreError:
                await asyncio.sleep(0.5)
        if isinstance(host, SessionPool):
            fleet.has_destination.set()
        await host.close(await self.leave)


class Fleet:
    def __init__(self, plan, random, logs, database, outside, roots):
        self.calm = False
        self.has_destination = asyncio.Event()
        self.random, self.logs, self.database = random, logs, database
        self._plan = plan
        self._loop = asyncio.get_running_loop()
        self._faults = [
            fault
            for feature, faults in {
                "kills": [self._kill, self._kill],
                "stalls": [self._stall, self._stall],
                "restarts": [self._restart],
                "cuts": [self._cut, self._outage],
            }.items()
            if feature in plan
            for fault in faults
        ]
        options = {
            "store": URL,
            "max_pending": 5 if "small queues" in plan else None,
            "answer_timeout": 0.6 if "answer timeout" in plan else None,
        }

        def pool(size):
            return lambda: SessionPool(
                outside.agent, concurrency=size, destinations={"desk": outside.destination}, **options
            )

        def session(id):
            return lambda: Session(outside.agent, id=id, **options)

        if "lone sessions" in plan:
            hosts = [pool(0), *(session(id) for id in roots for _ in range(plan.workers))]
        else:
            hosts = [pool(1 if "one slot" in plan else 100)] * plan.workers
        self.everyone = [Worker(self, host) for host in hosts]

    async def torment(self):
        while self._faults and not self.calm:
            await asyncio.sleep(self.random.expovariate(1 / 2.5))
            if able := [worker for worker in self.everyone if self._is_able(worker)]:
                busy = [worker for worker in able if worker.link.leases]
                self.random.choice(self._faults)(self.random.choice(busy * 3 + able))

    def in_flight(self, worker):
        """The moments before and after a commit are the shortest and the worst, so they get faults of their own."""
        if self._faults and self.random.random() < 0.008 and self._is_able(worker):
            self._loop.call_soon(self.random.choice(self._faults), worker)

    def trouble(self, worker):
        if "lost commits" in self._plan and not self.calm and self.random.random() < 0.03:
            lost = self.random.choice(["commit", "acknowledgement"])
            self._note(f"lost {lost}s", worker, 0)
            return lost
        return None

    def _is_able(self, worker):
        return not (self.calm or worker.frozen or worker.task.done())

    def _note(self, what, worker, seconds):
        self.logs.note(what, worker.name, f"{seconds:.3f}")
        self.logs.faults.append((self.logs.now, self.logs.now + seconds + 2 * LEASE))

    def _later(self, seconds, act, *args):
        self._loop.call_later(seconds, act, *args, context=_OPERATOR.context)

    def _replace(self, worker):
        if not worker.leave.done():
            self._later(self.random.uniform(0, 1), lambda: self.everyone.append(Worker(self, worker.serve)))

    def _kill(self, worker):
        self._note("kills", worker, 0)
        self._replace(worker)
        worker.freeze()
        worker.link.unplug()

    def _stall(self, worker):
        seconds = self.random.uniform(0.1, 3 * LEASE)
        self._note("stalls past the lease" if seconds > LEASE else "short stalls", worker, seconds)
        worker.freeze()
        self._later(seconds, worker.thaw)

    def _restart(self, worker):
        if not worker.leave.done():
            grace = self.random.choice([0, 0.1, 2])
            self._note("restarts", worker, grace)
            self._replace(worker)
            worker.leave.set_result(grace)

    def _cut(self, worker):
        seconds = self.random.uniform(0.1, 2 * LEASE)
        self._note("cut connections", worker, seconds)
        worker.link.cut_until = self.logs.now + seconds

    def _outage(self, worker):
        seconds = self.random.uniform(0.1, 1.5 * LEASE)
        self._note("database outages", worker, seconds)
        self.database.down_until = self.logs.now + seconds


_OPERATOR = Process("operator")
