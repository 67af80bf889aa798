"""A schedule is a record and one pending effect. Firing sends its message and defers the next, in one commit."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any

from midrun.features.schedules import times
from midrun.features.schedules.data import MAX_COUNTED, Schedule
from midrun.features.schedules.events import ScheduleChanged
from midrun.features.schedules.state import SchedulesState
from midrun.kernel.data.effect import Effect
from midrun.kernel.data.errors import LimitError, NotFoundError, SessionStateError
from midrun.kernel.data.message import PENDING, Metadata, QueuedMessage, new_id, priority_for
from midrun.kernel.data.text import clip, one_line
from midrun.kernel.data.validation import draft
from midrun.kernel.rules import effects, messages
from midrun.kernel.store.transaction import Transaction

KIND = "schedule"
MAX_WAITING = 100
LATE_SECONDS = 60

MISSED_BEFORE_RESTING, REST_SECONDS = 10, 60
"""Counting each missed time is a commit. Behind a parked turn, a hundred quick schedules would keep a worker busy."""
_PREFIX = "schedule:"


@dataclass
class _Entry:
    schedule: Schedule
    effect: str = ""
    message: str | None = None
    """The last one that it sent."""
    untold: int = 0
    """How many missed times no message has told of."""

    @staticmethod
    def of(data: dict[str, Any]) -> _Entry:
        return replace(_Entry(**data), schedule=Schedule(**data["schedule"]))


async def add(tx: Transaction, schedule: Schedule) -> Schedule:
    if schedule.key is not None:
        if entry := await _find(tx, schedule.id):
            if schedule.repeats(entry.schedule):
                return entry.schedule
            await cancel(tx, schedule.id)
        elif last := await tx.effect(schedule.id):
            first = Schedule(**last.payload)
            if not schedule.repeats(first):
                raise SessionStateError("a schedule that has finished had this key, and was another: use a new key")
            return replace(first, state="done", fired=first.fired + 1)
    _wait(tx, _Entry(schedule))
    return schedule


async def is_known(tx: Transaction, schedule: Schedule) -> bool:
    """Whether its key has been used, so that it adds no schedule to those that there are."""
    return schedule.key is not None and bool(await _find(tx, schedule.id) or await tx.effect(schedule.id))


async def add_if_room(tx: Transaction, schedule: Schedule) -> Schedule:
    if tx.header.owed >= MAX_WAITING and not await is_known(tx, schedule) and len(await waiting(tx)) >= MAX_WAITING:
        raise LimitError(f"{MAX_WAITING} schedules wait, which is a session's limit: cancel one first")
    return await add(tx, schedule)


async def waiting(tx: Transaction) -> list[Schedule]:
    found = (_Entry.of(data).schedule for data in (await tx.records(_PREFIX)).values())
    return sorted(found, key=lambda schedule: schedule.due)


async def get(tx: Transaction, schedule_id: str) -> Schedule:
    if (entry := await _find(tx, schedule_id)) is None:
        raise NotFoundError(f"no waiting schedule has the id {one_line(schedule_id)!r}")
    return entry.schedule


async def cancel(tx: Transaction, schedule_id: str) -> Schedule | None:
    """End the schedule, if it still waits, and withdraw a message of its that the agent has yet to read."""
    if (entry := await _find(tx, schedule_id)) is None:
        return None
    await effects.withdraw(tx, entry.effect)
    if (previous := await _previous(tx, entry)) and previous.state in PENDING:
        messages.mark_withdrawn(tx, [previous])
    return _end(tx, replace(entry.schedule, state="cancelled"))


async def fire(tx: Transaction, effect: Effect) -> None:
    if (entry := await _find(tx, effect.target)) is None:
        return
    schedule, now = entry.schedule, time.time()
    if now < schedule.due:  # A slower worker has taken a later effect for an earlier one that had the same id.
        _wait(tx, entry)
        return
    passed, following = schedule.passed(now)
    missed, entry.untold = entry.untold + passed, 0
    previous = await _previous(tx, entry)
    missed_in_a_row = previous.metadata["missed"] + missed + 1 if previous else 0
    if previous is None:
        entry.message = (await _send(tx, schedule, missed, now)).id
        schedule = replace(schedule, fired=schedule.fired + 1)
    elif previous.state == "held" and not tx.header.paused:
        # A stop or a failure held it. If it stood in for every later time, one bad night would end the schedule.
        messages.mark_withdrawn(tx, [previous], error="a later message of its schedule took its place")
        entry.message = (await _send(tx, schedule, missed_in_a_row, now)).id
    elif not previous.attempts and previous.content == _text(schedule, previous.metadata):
        metadata = {**previous.metadata, "missed": missed_in_a_row}
        merged = draft(_text(schedule, metadata), previous.priority, previous.delivery_mode, metadata, None)
        tx.put(previous, replace(previous, content=merged.content, metadata=merged.metadata))
    else:  # The model may have read it, or someone has edited it.
        entry.untold = missed + 1
    if following is None or schedule.fired == schedule.max_fires:
        _end(tx, replace(schedule, state="done"))
    else:
        rests = previous is not None and previous.id == entry.message and missed_in_a_row >= MISSED_BEFORE_RESTING
        _wait(tx, replace(entry, schedule=replace(schedule, due=following)), now + REST_SECONDS if rests else 0)


async def end_rests(tx: Transaction) -> None:
    """The session has moved on, so each resting schedule counts what it has missed, and waits for its next time."""
    for schedule_id in SchedulesState.of(tx.header).resting:
        if entry := await _find(tx, schedule_id):
            await effects.withdraw(tx, entry.effect)
            schedule, now = entry.schedule, time.time()
            passed, following = schedule.passed(now)
            if now >= schedule.due and following is not None:
                entry = replace(entry, schedule=replace(schedule, due=following), untold=entry.untold + passed + 1)
            _wait(tx, entry)


async def _send(tx: Transaction, schedule: Schedule, missed: int, now: float) -> QueuedMessage:
    """It is sent even to a full queue, which holds at most one message of each schedule."""
    late = now - schedule.due > LATE_SECONDS
    given = str(schedule.metadata.get("source"))
    source = given if given.startswith("schedule:") else "schedule"
    own = {"source": source, "schedule": schedule.id, "due": schedule.due, "late": late, "missed": missed}
    metadata = schedule.metadata | own
    priority = priority_for(schedule.mode)
    message = draft(_text(schedule, metadata), priority, "one_at_a_time", metadata, None)
    if schedule.reply_to:
        message = replace(message, reply_to=Metadata(schedule.reply_to))
    message = await messages.send(tx, message, None)
    must_wait = tx.header.paused or tx.header.is_stood_down  # It would end a paused turn.
    return messages.mark(tx, [message], "held")[0] if must_wait and priority != "note" else message


def _text(schedule: Schedule, metadata: Any) -> str:
    notes = []
    if metadata["late"]:
        notes.append(f"This is late: it was due at {times.written(metadata['due'], schedule.timezone)}.")
    if missed := metadata["missed"]:
        count = f"At least {missed:,}" if schedule.cron and missed >= MAX_COUNTED else f"{missed:,}"
        notes.append(f"{count} other {'time was' if missed == 1 else 'times were'} missed.")
    return f"{schedule.text}\n({' '.join(notes)})" if notes else schedule.text


async def _find(tx: Transaction, schedule_id: str) -> _Entry | None:
    usable = schedule_id.isascii() and schedule_id.isalnum() and len(schedule_id) <= 16
    return _Entry.of(data) if usable and (data := await tx.record(_PREFIX + schedule_id)) else None


async def _previous(tx: Transaction, entry: _Entry) -> QueuedMessage | None:
    """Its last message, if the model has not answered that yet."""
    message = await tx.get(entry.message) if entry.message else None
    return message if message and message.settled_at is None else None


def _wait(tx: Transaction, entry: _Entry, rest_until: float = 0) -> None:
    schedule = entry.schedule
    is_last = not (schedule.cron or schedule.every) or schedule.fired + 1 == schedule.max_fires
    # The last effect outlives the record for a while, and by it `add` knows a key that has been used.
    remembered = is_last and schedule.key is not None
    entry.effect, payload = (schedule.id, vars(schedule)) if remembered else (new_id(), None)
    effects.defer(tx, KIND, schedule.id, payload, due=max(schedule.due, rest_until), lifetime=None, id=entry.effect)
    _note_rest(tx, schedule.id, rest_until > schedule.due)
    tx.keep(_PREFIX + schedule.id, vars(entry) | {"schedule": vars(schedule)})
    _announce(tx, schedule)


def _end(tx: Transaction, schedule: Schedule) -> Schedule:
    tx.keep(_PREFIX + schedule.id, None)
    _note_rest(tx, schedule.id, False)
    _announce(tx, schedule)
    return schedule


def _note_rest(tx: Transaction, schedule_id: str, rests: bool) -> None:
    resting = SchedulesState.of(tx.header).resting
    if rests != (schedule_id in resting):
        SchedulesState.update(tx, resting=sorted(set(resting) ^ {schedule_id}))


def _announce(tx: Transaction, schedule: Schedule) -> None:
    tx.emit(ScheduleChanged.of(vars(schedule) | {"text": clip(schedule.text, 200)}))
