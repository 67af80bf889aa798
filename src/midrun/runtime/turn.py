"""One turn on one worker. It owns all that changes while the turn runs, and is the only writer of it."""

from __future__ import annotations

import copy
import dataclasses
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from pydantic_ai import CancellationToken, DeferredToolRequests, DeferredToolResults, UsageLimitExceeded
from pydantic_ai.messages import ModelMessage, ModelRequest
from pydantic_ai.usage import RunUsage
from pydantic_core import to_jsonable_python

from midrun.adapters.pydantic_ai import deferred
from midrun.adapters.pydantic_ai.calls import Call, Place, running_call, running_session
from midrun.adapters.pydantic_ai.delivery import is_pause
from midrun.adapters.pydantic_ai.feed import Feed
from midrun.adapters.pydantic_ai.injection import ids_of
from midrun.adapters.pydantic_ai.recovery.failures import verdict_on
from midrun.adapters.pydantic_ai.recovery.host import session_host
from midrun.adapters.pydantic_ai.recovery.overruling import overruling
from midrun.adapters.pydantic_ai.recovery.silence import StreamRecovery
from midrun.adapters.pydantic_ai.runs import Runs
from midrun.adapters.pydantic_ai.saving import resuming
from midrun.adapters.pydantic_ai.saving.owner import Save
from midrun.adapters.pydantic_ai.saving.progress import Progress, dump_usage
from midrun.adapters.pydantic_ai.saving.subagent_run import SubagentRun
from midrun.kernel.data.errors import LeaseLostError, MidrunError, StoreError
from midrun.kernel.data.events import TasksLeft
from midrun.kernel.data.labels import format_opening
from midrun.kernel.data.message import Lane, QueuedMessage
from midrun.kernel.data.tasks import in_background
from midrun.kernel.data.text import clip, describe
from midrun.kernel.queue.claims import Claim, claimed_ids
from midrun.kernel.queue.lease import Lease
from midrun.kernel.queue.message_queue import MessageQueue
from midrun.kernel.rules import answers, parking, spending, turn_states, turns
from midrun.kernel.rules import history as history_rules
from midrun.kernel.store.base import logger
from midrun.kernel.store.transaction import Rule, Transaction
from midrun.kernel.store.watch import Watch
from midrun.runtime import moving
from midrun.runtime.compacting import compacted
from midrun.runtime.ending import Ending, HandOverError, Park
from midrun.runtime.journal import Journal
from midrun.runtime.meter import Meter
from midrun.runtime.narration import Narration
from midrun.runtime.own_run import OwnRun
from midrun.runtime.pending_calls import PendingCalls
from midrun.runtime.setup import Setup
from midrun.runtime.subagents import Subagents
from midrun.runtime.transcript import Change, Transcript, encode
from midrun.runtime.turn_host import TurnHost
from midrun.runtime.turn_records import TurnRecords, Writes

T = TypeVar("T")

_LISTED_TASKS = 50


class Turn(Feed):
    """The history, its deliveries, its tools' effects and the events so far go into one transaction."""

    saves = True

    def __init__(
        self,
        lease: Lease,
        queue: MessageQueue,
        transcript: Transcript,
        begun: turns.Begun,
        answer_timeout: float | None,
        watch: Watch,
    ) -> None:
        super().__init__(lease, queue.telemetry_prefix)
        self.claims = [Claim(batch) for batch in begun.opening]
        if self.claims and self.claims[0].messages[0].delivery == "started":
            self.claims[0].format = format_opening
        self.header = begun.header
        """As it was when this worker began."""
        self.watch = watch
        """Has the latest header that is known here. Only the runner waits on it."""
        self.store, self.session = lease.store, lease.session
        self.share = f"owner {begun.header.owner}" if begun.header.owner else f"session {lease.session}"
        self.handing_over = False
        self.token = CancellationToken()
        self.journal = Journal(lease)
        self.pending = PendingCalls(lease, self.commit, begun.header, answer_timeout)
        self.before_delivery: list[Callable[[Transaction, list[ModelMessage], set[str]], Awaitable[None]]] = []
        """Rules that commit with each delivery, ahead of the save. They get what is to be saved, and the ids."""
        self.on_delivery: list[Callable[[Transaction, list[QueuedMessage]], Awaitable[None]]] = []
        """Rules that commit with each delivery, once the history has the messages and their answer."""
        self._queue = queue
        self._transcript = transcript
        self._meter = Meter(begun.header)
        self._host = TurnHost(self, self.journal, self._meter, begun.header)
        self.narration = Narration(self._host.emit)
        self._subagents = Subagents(lease, self.commit, self.journal.emit, self.narration.tell_tool)
        self._records = TurnRecords()
        self._run = OwnRun(self, Progress.load(begun.header.progress))
        self._clock: float | None = None
        """When the turn would have begun had it never been left, if it has a timeout."""
        self._unsaved_calls: dict[str, int] = {}
        self._usage_before_request: RunUsage | None = None
        self._usage_to_go_on_with: RunUsage | None = None
        """Set if a request was cut. That is paid for, but it is made again, so it counts towards no limit."""
        self._is_over_limit = False
        self._output_type: str | None = None
        self._postponed: Callable[[], Awaitable[bool]] | None = None
        """Commits the last safe point. The next commit does so first, unless it saves a later one."""
        self._queued: Mapping[Lane, int] = {}
        """How many messages were queued at the last commit."""
        asked = self.pending.of_run("")
        calls = deferred.open_calls(transcript.messages) if begun.header.running and not self.claims else {}
        self.narration.reopen(call for id, call in calls.items() if id in self._host.announced or id in asked)

    # From start to end

    async def run(self, setup: Setup) -> Ending:
        """Run the agent until it answers or must wait. Whatever comes of it, pass that to `finish`."""
        messages = list(self._transcript.messages)
        if (self.claims or not self.header.running) and deferred.open_calls(messages):  # Of an earlier turn.
            messages = deferred.closed(messages)
        if self.header.turn_records:
            self._records.load(await self.lease.transact(turn_states.records, ""))
            self._run = OwnRun(self, self._records.own_progress(self.header.progress))
        self._host.discard_text()  # What an earlier worker was in the middle of is written anew.
        options = self._options(setup, messages)
        session_host.set(self._host)
        running_call.set(None)
        running_session.set(Place(self.store, self.session, self.header))
        try:
            if self.header.running:
                return await self._converse(setup, options)
            self.history = await compacted(setup.agent, options, self._host, self.header.total_usage)
            return Ending("answered", self.history is not None)
        except Exception as error:
            self._is_over_limit = isinstance(error, UsageLimitExceeded)
            if not (verdict := verdict_on(error) or moving.wrong_folder(error, messages)):
                raise
            logger.error("session %s cannot go on: %s (%s)", self.session, verdict, describe(error))
            return Ending("failed", error=clip(f"{verdict} ({describe(error)})", 4_000))

    def _options(self, setup: Setup, messages: list[ModelMessage]) -> dict[str, Any]:
        deps = setup.deps
        if dataclasses.is_dataclass(deps) and getattr(deps, "message_queue", False) is None:
            deps = dataclasses.replace(deps, message_queue=self._queue)  # type: ignore[type-var]
        options = {"infer_name": False} | setup.run_options
        if options.get("timeout") is not None:
            self._clock = time.monotonic() - self._run.progress.seconds
            options["timeout"] -= self._run.progress.seconds
        return options | {
            "deps": deps,
            "message_history": messages,
            "conversation_id": self.session,
            "usage": self._meter.usage,
            "cancellation_token": self.token,
            "capabilities": [
                *(setup.run_options.get("capabilities") or ()),
                *(() if "workspace" in options else moving.follow(messages, self.store.file, self._host)),
            ],
        }

    async def _converse(self, setup: Setup, options: dict[str, Any]) -> Ending:
        """Run the agent to an answer, and again for as long as a steer has come by then."""
        recovery, progress = StreamRecovery(self._host), self._run.progress
        others = [setup.agent.root_capability, *options["capabilities"]]
        options["capabilities"] += [*overruling(recovery, others), self._run, recovery]
        runs = Runs(setup.agent, self, options)
        if progress.next == "answered":
            await self._take_late_steers()
            if not self.claims:
                last = await self.lease.transact(answers.last)
                return Ending("answered", last.output if last else None)
        async with in_background(self._keep_flushing(), self._subagents.relay()):
            while True:
                result = await runs.run()
                self.history = result.all_messages()
                if isinstance(result.output, DeferredToolRequests):
                    return Ending(park=Park(parking.ask, self.pending.draw_up("", self._asks(result.output))))
                if is_pause(result.output):
                    raise MidrunError("the agent paused for a response to come later, which a session cannot fetch")
                output, self._output_type = _as_json(result.output), type(result.output).__qualname__
                progress.move_on("answered")
                if not (runs.may_request_again and await self._has_steers()):
                    return Ending("answered", output)
                await self._save(self.history, then=partial(answers.add, output=output, output_type=self._output_type))
                await self._take_late_steers()
                if not self.claims:
                    return Ending("answered", output)

    async def _has_steers(self) -> bool:
        return bool(self.claims or (await self.lease.header()).counts["queued"]["steering"])

    async def _take_late_steers(self) -> None:
        await self.take_steers()
        if self.handing_over:
            raise HandOverError

    def _asks(self, paused: DeferredToolRequests) -> list[deferred.Deferral]:
        """What the turn must ask before it is parked. Its subagents have asked already."""
        known = self._run.batch.deferred | {each.call.tool_call_id: each for each in deferred.deferrals(paused)}
        calls = deferred.open_calls(self._run.so_far(self.history or ()))
        if not (waiting := [known[call_id] for call_id in calls if call_id in known]):
            raise MidrunError("the agent paused for calls that are not its own, which a session cannot answer")
        return [each for each in waiting if not each.is_a_subagents]

    async def finish(self, ending: Ending, leave_when_idle: bool) -> bool:
        """Save for the last time, and end the turn, park it, or leave it for another worker.

        Returns:
            Whether the lease was given up in the same commit.
        """
        if self.history is None:
            await self.exclusively(self._catch_up)
        messages = self._last_history(ending)
        waiting = deferred.open_calls(self._transcript.messages if messages is None else messages)
        begun = None if messages is None else self._run.batch.begun
        closing = ModelRequest(list(deferred.interrupted(waiting.values(), begun)))
        self.narration.end_tools(but_for=() if ending.outcome else waiting, begun=begun)
        left = False

        async def conclude(tx: Transaction) -> None:
            nonlocal left
            if ending.outcome:
                if self._is_over_limit:  # To try such a turn again is to give it its limits again.
                    tx.update(turn_usage={})
                if ending.outcome == "answered" and tx.header.was_steered and (tasks := self._run.progress.tasks):
                    tx.emit(TasksLeft(tasks=list(tasks.values())[:_LISTED_TASKS]))
                await turns.end(tx, ending.outcome, ending.output, ending.error, self._output_type)
            elif ending.park or tx.header.approvals or tx.header.questions:
                await turns.release(tx)
                await (ending.park.rule(tx, *ending.park.arguments) if ending.park else parking.forget_live(tx))
                parking.park(tx, [encode(closing).body] if closing.parts else [])
                if tx.header.ending:  # It was told to end just now.
                    await turns.end(tx, tx.header.ending)
            if left := leave_when_idle and not tx.header.has_work:
                tx.update(lease_token=None)

        if messages is None:
            await self.commit(conclude)
        else:
            await self._save(messages, then=conclude, thorough=True)
        return left

    def _last_history(self, ending: Ending) -> list[ModelMessage] | None:
        """The history to save at the end, or `None` if no run got as far as to change it."""
        run, progress = self._run, self._run.progress
        if ending.outcome == "answered" or not self.header.running:
            return self.history
        if self.history is None:
            if ending.outcome in (None, "failed"):
                return None
            return deferred.closed(self._transcript.messages)
        if ending.outcome is None:
            messages = run.resumable(self.history)
            if run.is_in_request(messages):
                self._usage_to_go_on_with = self._usage_before_request
                return resuming.without_cut_response(messages)
            cut = resuming.cut_calls(messages, progress, self.pending.of_run(""))
            self._meter.usage.tool_calls += len(set(cut) - run.batch.counted)  # They may have run.
            if not cut:
                return messages
            calls = deferred.open_calls(messages)
            return [
                *messages,
                ModelRequest(list(deferred.interrupted(map(calls.__getitem__, cut))), state="interrupted"),
            ]
        messages = run.so_far(self.history)
        # What has been answered, and has not begun, is acted on if a failed turn is tried again.
        acted_on = run.batch.begun.keys() - progress.deferred.keys()
        unused = self.pending.answers("").keys() - acted_on if ending.outcome == "failed" else set()
        if not unused & deferred.open_calls(messages).keys():
            run.give_up_response()
        progress.output_retries, progress.tool_retries = 0, {}
        return deferred.closed(messages, run.batch.begun, but_for=unused)

    # Saving

    async def commit(self, rule: Rule[T], *args: Any) -> T:
        """Run a rule under the turn's lease, after all that has happened so far."""
        return await self.exclusively(lambda: self.transact(rule, *args))

    async def transact(self, rule: Rule[T], *args: Any) -> T:
        await self._catch_up()
        return await self._transact(rule, *args)

    async def _catch_up(self) -> bool:
        """Commit the postponed save, and say whether there was one."""
        postponed, self._postponed = self._postponed, None
        return postponed is not None and await postponed()

    async def _transact(self, rule: Rule[T], *args: Any) -> T:
        used = self._meter.news()
        unsettled = self._host.unsettled(self.header.turn, self.narration.tools)

        async def noting(tx: Transaction) -> T:
            self._queued = tx.header.counts["queued"]
            if tx.header.unsettled != unsettled:
                tx.update(unsettled=unsettled)
            if used:
                await spending.add(tx, used)
            return await rule(tx, *args)

        result = await self.journal.commit(noting)
        self._meter.accept(used)
        return result

    async def _keep_flushing(self) -> None:
        async def flush() -> None:
            if not await self._catch_up() and self.journal.needs_flush.is_set():
                await self._transact(_nothing)

        with suppress(StoreError, LeaseLostError):  # The turn's next step reports it.
            while True:
                await self.journal.needs_flush.wait()
                await self.exclusively(flush)

    async def step(self, history: Sequence[ModelMessage], answered: Sequence[Claim], where: dict[str, Any]) -> bool:
        """A safe point that no one waits for shares the next commit.

        So a response is saved as its calls start or, if they are quick and safe to repeat, with their results. Results
        are saved in the commit that looks for steers.
        """
        original, self._host.original = self._host.original, None
        save = self._to_save(self._run.so_far(history))
        if answered or original or save.rules:
            return await self._commit_save(self._saver(save, claimed_ids(answered), where, original=original))
        if save.history and isinstance(request := save.history[-1], ModelRequest):  # It is added to as it is sent.
            save.history[-1] = dataclasses.replace(request, parts=list(request.parts))
        self._postponed = self._saver(save)
        self.journal.flush_soon()
        return True

    async def _may_have(self, *lanes: Lane) -> bool:
        has_just_looked = self._postponed is not None and await self.exclusively(self._catch_up)
        return any(self._queued[lane] for lane in lanes) if has_just_looked else await super()._may_have(*lanes)

    async def save_history(self, history: Sequence[ModelMessage]) -> None:
        await self._save(list(history))

    async def _save(self, messages: list[ModelMessage], then: Rule[None] | None = None, thorough: bool = False) -> None:
        await self._commit_save(self._saver(self._to_save(messages), then=then, thorough=thorough))

    async def _commit_save(self, saver: Callable[[], Awaitable[bool]]) -> bool:
        self._postponed = None
        return await self.exclusively(saver)

    def _to_save(self, messages: list[ModelMessage]) -> Save:
        if self._clock is not None:
            self._run.progress.seconds = time.monotonic() - self._clock
        return self._run.to_save(messages)

    def _saver(
        self,
        save: Save,
        ids: set[str] | None = None,
        where: dict[str, Any] | None = None,
        *,
        then: Rule[None] | None = None,
        original: list[ModelMessage] | None = None,
        thorough: bool = False,
    ) -> Callable[[], Awaitable[bool]]:
        """What saves the agent's own run as it is now. `ids` are the messages that it has just answered.

        It gives `False` if those were taken back meanwhile, and so nothing was saved.
        """
        messages, usage = save.history, self._usage_to_save("", save)
        # A response alone is no progress: its tool may be what kills the worker, each time.
        progressed = bool(ids) or (self._run.batch.has_results and not save.open_calls)

        async def commit() -> bool:
            changes = self._changes(original, messages, thorough)
            progress, writes = self._records.to_save_own(save)
            used_up = self.pending.used_up("", save)

            async def write(tx: Transaction) -> tuple[int, list[QueuedMessage]] | None:
                if ids and tx.header.ending:  # A cancel or stop has already withdrawn or held them.
                    return None
                for lead in self.before_delivery if ids else ():
                    await lead(tx, messages, ids or set())
                for edit in filter(None, (change.edit for change in changes)):
                    await history_rules.save(tx, edit)
                    tx.update(takeovers=0 if progressed else tx.header.takeovers)
                delivered = await turns.deliver(tx, ids, where or {}) if ids else []
                for follow in self.on_delivery if delivered else ():
                    await follow(tx, delivered)
                if tx.header.running:
                    tx.update(progress=progress, turn_usage=usage)
                await _write_with_results(tx, save, writes, used_up)
                version = tx.header.history_version
                if then:
                    await then(tx)
                tx.update(saved_event=tx.header.last_event)
                return version, delivered

            if (saved := await self._transact(write)) is None:
                return False
            for change in changes:
                self._transcript.accept(change, saved[0])
            self._records.accept(writes)
            self.pending.forget(used_up)
            self._delivered(ids or set(), saved[1])
            return True

        return commit

    async def save_subagent(
        self, run: str, save: Save, usage: RunUsage, asks: Sequence[deferred.Deferral] = ()
    ) -> None:
        is_shared = usage is self._meter.usage
        own_usage = None if is_shared else dataclasses.replace(usage, tool_calls=usage.tool_calls - save.unsaved_calls)
        turn_usage = self._usage_to_save(run, save) if is_shared else None

        async def commit() -> None:
            await self._catch_up()  # The subagent's records are kept under a call of the last response.
            writes, used_up = self._records.to_save_subagent(run, save, own_usage), self.pending.used_up(run, save)
            drawn_up = self.pending.draw_up(run, asks)

            async def write(tx: Transaction) -> None:
                if turn_usage is not None:
                    tx.update(turn_usage=turn_usage)
                if isinstance(save.history[-1], ModelRequest) and not save.open_calls:
                    tx.update(takeovers=0)
                await _write_with_results(tx, save, writes, used_up)
                if drawn_up:
                    await parking.ask(tx, drawn_up)

            await self._transact(write)
            self._records.accept(writes)
            self.pending.forget(used_up)

        await self.exclusively(commit)

    def _usage_to_save(self, run: str, save: Save) -> dict[str, Any]:
        """The turn's usage, less what will be done and counted again if it goes on from here."""
        self._unsaved_calls[run] = save.unsaved_calls
        usage = self._usage_to_go_on_with or self._meter.usage
        return dump_usage(dataclasses.replace(usage, tool_calls=usage.tool_calls - sum(self._unsaved_calls.values())))

    def _changes(
        self, original: list[ModelMessage] | None, messages: list[ModelMessage], thorough: bool
    ) -> list[Change]:
        """What has been set aside or shortened is written first as it was, so that the full history has it."""
        if original is None:
            return [self._transcript.change_to(messages, thorough=thorough)]
        ahead = copy.copy(self._transcript)
        ahead.accept(first := ahead.change_to(original), ahead.version)
        return [first, ahead.change_to(messages)]

    def mended(self, history: Sequence[ModelMessage]) -> list[ModelMessage]:
        messages = deferred.closed(self._run.so_far(history), self._run.batch.begun)
        self.narration.end_tools(begun=self._run.batch.begun)
        self._run.give_up_response()
        return messages

    def _may_claim(self, tx: Transaction) -> bool:
        return tx.header.in_turn and not self.handing_over

    # What its runs ask of it

    def idles(self, summary: str) -> None:
        self.narration.wait_for("background", summary)

    async def answers_meanwhile(self, output: object, steers: Collection[str]) -> None:
        await self.commit(answers.add_meanwhile, _as_json(output), type(output).__qualname__, steers)

    def before_request(self) -> None:
        self._usage_before_request = copy.copy(self._meter.usage)
        if self.handing_over:
            raise HandOverError
        self._subagents.attach()
        self._host.settle_text()
        self.narration.request()

    def has_claimed(self, part: object) -> bool:
        return bool(ids_of(part)) or self._subagents.has_passed_on(part)

    def answers(self, run: str) -> Mapping[str, Mapping[str, Any]]:
        return self.pending.answers(run)

    async def wait_for(
        self, run: str, deferrals: Sequence[deferred.Deferral], *, live: bool = False
    ) -> DeferredToolResults:
        try:
            return await self.pending.wait_for(run, deferrals, live=live)
        finally:
            self.narration.wait_for_tools(again=True)

    async def wait_for_subagents(self, call_key: str) -> None:
        await self.pending.wait_for_subagents(call_key)
        self.narration.wait_for_tools(again=True)

    def begin_subagent(
        self, call: Call, call_key: str, is_saved: bool, on_start: Callable[[], Awaitable[None]]
    ) -> SubagentRun:
        call.subagents += 1
        key = f"{call_key}.{call.subagents}/"
        return SubagentRun(self, key, call, self._records.subagent(key), on_start if is_saved else None)


async def _write_with_results(tx: Transaction, save: Save, writes: Writes, used_up: list[str]) -> None:
    for key, value in writes.items():
        turn_states.keep(tx, key, value)
    await parking.forget(tx, used_up)
    for rule in save.rules:
        await rule(tx)


async def _nothing(tx: Transaction) -> None:
    return None


def _as_json(output: object) -> Any:
    return to_jsonable_python(output, fallback=str, bytes_mode="base64", inf_nan_mode="strings")
