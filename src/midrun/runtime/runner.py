"""Runs a session's turns while holding its lease."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress

from pydantic_ai import RunCancelled, RunTimedOut

from midrun.adapters.pydantic_ai.deferred import open_calls
from midrun.adapters.pydantic_ai.delivery import ClaimRevokedError
from midrun.kernel.data import telemetry
from midrun.kernel.data.errors import DamagedError, LeaseLostError, StoreError
from midrun.kernel.data.header import Header
from midrun.kernel.data.tasks import in_background, stop
from midrun.kernel.data.text import clip, describe
from midrun.kernel.queue.lease import Lease
from midrun.kernel.queue.message_queue import MessageQueue
from midrun.kernel.rules import history, turns
from midrun.kernel.store.base import logger
from midrun.kernel.store.transaction import Transaction
from midrun.runtime.ending import Ending, HandOverError, Park
from midrun.runtime.history_cache import HistoryCache
from midrun.runtime.preparing import prepared
from midrun.runtime.setup import Setup
from midrun.runtime.transcript import Transcript, decode
from midrun.runtime.turn import Turn
from midrun.runtime.turn_span import note_ending, turn_span

_CHECK_SECONDS = 2.0
"""How soon a turn that is busy elsewhere notices a lost store. Each of thousands of turns wakes this often."""
_HAND_OVER_CHECK_SECONDS = 0.1


class Runner:
    """Runs one session's turns, under one lease.

    It raises `StoreError` or `LeaseLostError` when it can save no more. The turn is then as after a crash.
    """

    def __init__(
        self,
        load: Callable[[str, Header], Awaitable[Setup]],
        queue: MessageQueue,
        lease: Lease,
        answer_timeout: float | None,
        histories: HistoryCache,
        pace: Callable[[str | None], Awaitable[None]],
    ) -> None:
        self._load = load
        self._queue = queue
        self._lease = lease
        self._answer_timeout = answer_timeout
        self._histories = histories
        self._pace = pace
        """Is awaited before each model request, with the session's owner."""
        self._visiting = False
        self._hand_over_by: float | None = None
        self._turn: Turn | None = None

    async def visit(
        self, agent: str, door: asyncio.Semaphore, admits: Callable[[Transaction], bool], must_yield: Callable[[], bool]
    ) -> None:
        """Take the lease if the session has work for this agent and no worker, do that work, and give the lease up.

        Args:
            admits: Says whether the worker takes this session now.
            must_yield: Says, after each turn, whether other sessions should have a turn first.
        """
        self._visiting = True
        async with door:
            if self._hand_over_by is not None:
                return
            begun = await self._lease.acquire_by(turns.take_up, agent, admits)
        if begun:
            if isinstance(begun, turns.Begun):
                await self._run(begun)
            await self.run_until_idle(must_yield)
            await self._lease.close("its worker shut down before the model answered")

    async def run_until_idle(self, must_yield: Callable[[], bool] = lambda: False) -> None:
        """Run turns until there is nothing to do, or until `hand_over` or `must_yield` ends them."""
        while self._hand_over_by is None and self._lease.token in self._lease.store.leases and not must_yield():
            if begun := await self._lease.transact(turns.begin, self._visiting):
                await self._run(begun)
            elif self._visiting:
                self._lease.abandon()
            else:
                return

    def let_go(self) -> None:
        self._lease.abandon()

    def hand_over(self, grace: float) -> None:
        """Leave the turn unfinished at its next safe point, or cut it short after `grace` seconds."""
        self._hand_over_by = asyncio.get_running_loop().time() + grace
        if self._turn:
            self._turn.handing_over = True
        self._lease.store.wake(self._lease.session)

    async def _run(self, begun: turns.Begun) -> None:
        if begun.header.takeovers:
            telemetry.takeovers.add(1)
        async with turn_span(self._lease, begun):
            await self._run_turn(begun)

    async def _run_turn(self, begun: turns.Begun) -> None:
        lease = self._lease
        try:
            transcript = await self._read_history(begun.header)
        except DamagedError as error:
            await lease.transact(turns.end, "failed", None, str(error))
            return
        with lease.store.watch(lease.session) as watch:
            turn = self._turn = Turn(lease, self._queue, transcript, begun, self._answer_timeout, watch)
            turn.handing_over = self._hand_over_by is not None
            turn.checks.append(lambda ctx: self._pace(begun.header.owner))
            try:
                ending = await self._attend(turn)
                note_ending(ending)
                if await turn.finish(ending, self._visiting):
                    lease.abandon()
            except (StoreError, LeaseLostError):
                raise
            except Exception as error:  # Something in the turn cannot be saved. Trying it again would do no better.
                await lease.transact(turns.end, "failed", None, self._failure(turn, error).error)
            else:
                if ending.outcome:  # A parked turn holds no memory.
                    self._histories.put(lease.session, begun.header.incarnation, transcript)
            finally:
                self._turn = None

    async def _read_history(self, header: Header) -> Transcript:
        if transcript := self._histories.take(self._lease.session, header):
            return transcript
        bodies = await self._lease.transact(history.read) if header.last_node else []
        return Transcript(decode(bodies, self._lease.session), header.history_version, sum(map(len, bodies)))

    async def _attend(self, turn: Turn) -> Ending:
        async def run() -> Ending:
            setup = await self._load(turn.session, turn.header)
            with setup.agent.override(**setup.overrides) if setup.overrides else nullcontext():
                return await turn.run(await prepared(turn, setup))

        # In a task of its own, a cancellation that comes out of the user's code cannot pass for one of ours.
        task = asyncio.create_task(run())
        try:
            async with in_background(self._guard(turn)):
                await asyncio.wait([task])
        except asyncio.CancelledError:
            with suppress(Exception):
                await stop(task)
            raise
        if turn.journal.broken:
            if not task.cancelled():
                task.exception()  # It follows from that.
            raise turn.journal.broken
        try:
            return task.result()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as failure:
            return self._ending_of(turn, failure)

    def _ending_of(self, turn: Turn, failure: BaseException) -> Ending:
        cut_short = isinstance(failure, RunCancelled) and not isinstance(failure, RunTimedOut)
        if isinstance(failure, Park):
            return Ending(park=failure)
        if isinstance(failure, HandOverError) or (cut_short and turn.handing_over):
            return Ending()
        if isinstance(failure, ClaimRevokedError) or (cut_short and turn.token.cancelled):
            return Ending("cancelled")
        if isinstance(failure, StoreError) and not open_calls(turn.history or ()):
            raise failure  # One of our own reads failed. A tool's error may be about any store, and fails the turn.
        return self._failure(turn, failure)

    def _failure(self, turn: Turn, failure: BaseException) -> Ending:
        logger.error("turn %d of session %s failed", turn.header.turn, self._lease.session, exc_info=failure)
        error = describe(failure)
        if isinstance(failure, asyncio.CancelledError):
            error += " (a tool or hook awaited something that was cancelled)"
        return Ending("failed", error=clip(error, 4_000))

    async def _guard(self, turn: Turn) -> None:
        """Cancel the run when it is told to end, has lost its lease, or is out of time to hand over."""
        lease, journal, loop = self._lease, turn.journal, asyncio.get_running_loop()

        def must_leave() -> bool:
            by = self._hand_over_by
            return by is not None and (turn.pending.waits > 0 or loop.time() >= by)

        seconds = min(_CHECK_SECONDS, lease.store.lease / 4)
        while not journal.broken and not must_leave():
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds if self._hand_over_by is None else _HAND_OVER_CHECK_SECONDS):
                    handing_over = turn.handing_over
                    try:
                        header = await turn.watch.until(
                            lambda h: h.ending or h.lease_token != lease.token or turn.handing_over != handing_over  # noqa: B023
                        )
                    except StoreError:
                        await asyncio.sleep(seconds)
                        continue
                try:
                    lease.check(header)
                except LeaseLostError as error:
                    journal.broken = error
                if header.ending:
                    break
            if lease.store.cut_off():
                journal.broken = StoreError("the store has been out of reach for as long as the lease lasts")
        turn.token.cancel()
