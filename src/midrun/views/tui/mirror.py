"""What the screen knows of the session. Only the session's own events change it."""

from __future__ import annotations

from collections.abc import Iterable

from midrun.model import events
from midrun.model.codec import summary
from midrun.model.message import SETTLED, QueuedMessage
from midrun.model.status import Status


class Mirror:
    def __init__(self, status: Status | None = None, messages: Iterable[QueuedMessage] = ()) -> None:
        self.running = bool(status and status.state == "busy")
        self.paused = bool(status and status.state == "paused")
        self.waiting = status.waiting if status else None
        self.usage = status.usage if status else events.Usage()
        self.approvals = {approval.id: approval for approval in (status.approvals if status else ())}
        self.subagents = {subagent.id: subagent for subagent in (status.subagents if status else ())}
        self.messages: dict[str, events.MessageChanged] = {}
        for message in messages:
            self.apply(events.Event.from_json({"type": "message", **summary(message)}))

    def apply(self, event: events.Event) -> None:
        match event:
            case events.MessageChanged() if event.state in SETTLED:
                self.messages.pop(event.id, None)
            case events.MessageChanged():
                self.messages[event.id] = event
            case events.TurnStarted() | events.TurnEnded():
                self.running, self.paused, self.waiting = isinstance(event, events.TurnStarted), False, None
            case events.Waiting():
                self.waiting = event
            case events.Usage():
                self.usage = event
            case events.ApprovalRequested():
                self.approvals[event.id] = event
            case events.ApprovalResolved():
                self.approvals.pop(event.id, None)
            case events.SubagentChanged(running=True):
                self.subagents[event.id] = event
            case events.SubagentChanged():
                self.subagents.pop(event.id, None)

    @property
    def busy(self) -> bool:
        return self.running or any(message.state == "queued" for message in self.messages.values())

    @property
    def can_resume(self) -> bool:
        return self.paused or any(message.state == "held" for message in self.messages.values())

    @property
    def approval(self) -> events.ApprovalRequested | None:
        """The one on screen."""
        return next(iter(self.approvals.values()), None)

    def in_line(self) -> list[events.MessageChanged]:
        """The messages in the order they go in, less the one that has started the running turn."""
        shown = (m for m in self.messages.values() if (m.state, m.delivery) != ("claimed", "started"))
        return sorted(
            shown, key=lambda m: (m.state != "claimed", bool(m.subagent), m.priority != "steering", m.position)
        )
