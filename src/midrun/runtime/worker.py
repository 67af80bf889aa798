"""The worker: it takes up sessions that have work, runs their turns, and carries out effects."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from midrun.kernel.data import telemetry
from midrun.kernel.data.errors import DamagedError, LeaseLostError, StoreError
from midrun.kernel.data.header import Header
from midrun.kernel.queue import slot
from midrun.kernel.queue.lease import Lease
from midrun.kernel.queue.message_queue import MessageQueue
from midrun.kernel.rules import turns
from midrun.kernel.store.base import Store, Unattended, logger
from midrun.kernel.store.transaction import Transaction
from midrun.runtime.carriers import Carrier, Post
from midrun.runtime.history_cache import HistoryCache
from midrun.runtime.pacing import Pacer
from midrun.runtime.poller import Poller
from midrun.runtime.setup import Setup
from midrun.runtime.slots import Slots

if TYPE_CHECKING:
    from midrun.runtime.runner import Runner

_DAMAGED_SECONDS = 300.0
_TAKEN_AT_ONCE = 16
"""In a burst, a worker takes sessions up only as fast as it can start them, and leaves the rest to others."""
_CACHED_CHARS, _LEAST_CACHED_CHARS = 32_000_000, 16_000


class Worker:
    """Runs any session of its agent, as far as it has room. Call `start`, and at the end `close`.

    Sessions take turns: while others wait for a slot, one that has finished a turn goes to the back of the line.

    Args:
        agent: The name under which it runs sessions.
        load: Gives what to run a turn with, from the session's id and header. If it raises, the turn fails.
        concurrency: How many sessions it runs at once.
    """

    def __init__(
        self,
        store: Store,
        agent: str,
        load: Callable[[str, Header], Awaitable[Setup]],
        *,
        concurrency: int,
        max_pending: int | None,
        answer_timeout: float | None,
    ) -> None:
        self.agent = agent
        self.tasks: dict[str, asyncio.Task[None]] = {}
        self.histories = HistoryCache(_CACHED_CHARS, _LEAST_CACHED_CHARS)
        self._store = store
        self._load = load
        self._max_pending = max_pending
        self._answer_timeout = answer_timeout
        self._slots = Slots(concurrency)
        self._pacer = Pacer()
        self._door = asyncio.Semaphore(_TAKEN_AT_ONCE)
        self._runners: set[Runner] = set()
        self._poller: Poller | None = None
        self._damaged: dict[str, float] = {}
        self._should_look_again = False
        """Whether a session was left for later since the last look."""
        self._is_crowded = False
        """Whether that was for want of a slot."""
        self._closing = False

    def start(self, carriers: Mapping[str, Carrier]) -> None:
        """`carriers` are this worker's own, beside those that every worker has."""
        self._poller = Poller(Post(self._store, self._max_pending, self.may_run), self, carriers)

    def may_run(self, tx: Transaction) -> bool:
        return bool(self._slots.size) and turns.may_run(tx.header, self.agent)

    def wanted(self) -> int:
        if self._closing or not self._slots.size:
            return 0
        self._should_look_again = self._is_crowded
        self._damaged = {id: until for id, until in self._damaged.items() if until > time.monotonic()}
        return max(self._slots.free, 0) + len(self.tasks) + len(self._damaged) + 1

    def found(self, sessions: Sequence[Unattended]) -> None:
        self._is_crowded = False
        for session in sessions:
            self._offer(*session)

    def hint(self, session_id: str) -> None:
        if not self._is_crowded:
            self._offer(session_id, None)
        elif self._slots.free > 0:  # It must not pass those that wait, so a look puts them all in line.
            self._look_again()

    def _offer(self, session_id: str, owner: str | None) -> None:
        """Take the session up, if there is room. Its owner need not be known."""
        if self._closing or session_id in self._damaged:
            return
        if session_id in self.tasks:  # It may be on its way out.
            self._should_look_again = True
        elif self._slots.take(session_id, owner):
            self.tasks[session_id] = asyncio.create_task(self._attend(session_id))
        else:
            self._should_look_again = self._is_crowded = True

    async def aside(self, session_id: str, question: str) -> str:
        from midrun.runtime import aside

        return await asyncio.create_task(aside.answer(self._store, session_id, self._load, question))

    def hand_over(self, grace: float) -> None:
        """Take up nothing more, and give each running turn `grace` seconds to reach a safe point."""
        self._closing = True
        for runner in self._runners:
            runner.hand_over(grace)

    async def close(self) -> None:
        """Call `hand_over` first."""
        await asyncio.gather(*self.tasks.values())
        if poller := self._poller:
            self._poller = None
            await poller.close()

    def _runner_for(self, lease: Lease, histories: HistoryCache) -> Runner:
        from midrun.runtime.runner import Runner  # Here, since it loads pydantic-ai.

        queue = MessageQueue(self._max_pending, store=self._store, session=lease.session)
        return Runner(self._load, queue, lease, self._answer_timeout, histories, self._pace)

    async def _pace(self, owner: str | None) -> None:
        await self._pacer.before_request(owner, self._slots.held_by(owner) if owner else 0)

    def _admits(self, tx: Transaction) -> bool:
        return self.may_run(tx) and self._slots.take(tx.session, tx.header.owner)

    async def _attend(self, session_id: str) -> None:
        def lend(change: int) -> None:
            if self.tasks.get(session_id) is task:  # A task that a tool started can outlive the turn.
                self._slots.lend(session_id, change)
                self._made_room()

        runner, task = self._runner_for(Lease(self._store, session_id), self.histories), asyncio.current_task()
        self._runners.add(runner)
        slot.lender.set(lend)
        telemetry.running.add(1)
        try:
            if not self._closing:
                await runner.visit(self.agent, self._door, self._admits, lambda: self._is_crowded)
        except DamagedError as error:
            logger.error("%s", error)
            self._damaged[session_id] = time.monotonic() + _DAMAGED_SECONDS
        except Exception as error:
            expected = isinstance(error, StoreError | LeaseLostError)
            logger.warning("left session %s to be taken up again: %s", session_id, error, exc_info=not expected)
            self._should_look_again = False  # Trying again at once would only fail again.
        finally:
            runner.let_go()
            telemetry.running.add(-1)
            self._runners.remove(runner)
            del self.tasks[session_id]
            self._slots.give_back(session_id)
            self._made_room()

    def _made_room(self) -> None:
        if self._should_look_again:
            self._look_again()

    def _look_again(self) -> None:
        if self._poller:
            self._poller.look_again()
