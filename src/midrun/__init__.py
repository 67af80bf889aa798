"""Talk to a pydantic-ai agent while it works.

The names here are the whole public API; every module below is private. Each name loads on first use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from midrun.client.blocking import Client as Client
    from midrun.client.connect import connect as connect
    from midrun.coder.agent import DeepAgentDeps as DeepAgentDeps
    from midrun.coder.agent import create_deep_agent as create_deep_agent
    from midrun.delivery.capability import MessageQueueCapability as MessageQueueCapability
    from midrun.delivery.lasting.patience import Patience as Patience
    from midrun.delivery.runs import run_with_queue as run_with_queue
    from midrun.delivery.steer_injection import SteerInjection as SteerInjection
    from midrun.engine.carriers import RefusedError as RefusedError
    from midrun.engine.carriers import TryLaterError as TryLaterError
    from midrun.features.forks.capability import Forks as Forks
    from midrun.features.monitors.capability import Monitors as Monitors
    from midrun.features.schedules.capability import Schedules as Schedules
    from midrun.features.teams.capability import Teams as Teams
    from midrun.features.teams.peers import Peers as Peers
    from midrun.model import events as events
    from midrun.model.attachments import resolve_attachments as resolve_attachments
    from midrun.model.errors import ConflictError as ConflictError
    from midrun.model.errors import FilesError as FilesError
    from midrun.model.errors import InvalidMessageError as InvalidMessageError
    from midrun.model.errors import MessageStateError as MessageStateError
    from midrun.model.errors import MessageTooLargeError as MessageTooLargeError
    from midrun.model.errors import MidrunError as MidrunError
    from midrun.model.errors import NotFoundError as NotFoundError
    from midrun.model.errors import QueueFullError as QueueFullError
    from midrun.model.errors import SessionStateError as SessionStateError
    from midrun.model.errors import StoreError as StoreError
    from midrun.model.labels import format_follow_up as format_follow_up
    from midrun.model.labels import format_steering as format_steering
    from midrun.model.message import QueuedMessage as QueuedMessage
    from midrun.model.message import queued_source as queued_source
    from midrun.model.reply import Reply as Reply
    from midrun.model.token import Grant as Grant
    from midrun.queue.message_queue import DEFAULT_MAX_PENDING as DEFAULT_MAX_PENDING
    from midrun.queue.message_queue import MessageQueue as MessageQueue
    from midrun.session.api import SessionAPI as SessionAPI
    from midrun.session.compare import compare as compare
    from midrun.session.pool import SessionPool as SessionPool
    from midrun.session.session import Session as Session
    from midrun.views.http import create_app as create_app

_NAMES_BY_MODULE = {
    "coder.agent": ["DeepAgentDeps", "create_deep_agent"],
    "model.attachments": ["resolve_attachments"],
    "delivery.capability": ["MessageQueueCapability"],
    "delivery.steer_injection": ["SteerInjection"],
    "delivery.lasting.patience": ["Patience"],
    "delivery.runs": ["run_with_queue"],
    "engine.carriers": ["RefusedError", "TryLaterError"],
    "features.teams.capability": ["Teams"],
    "features.teams.peers": ["Peers"],
    "features.monitors.capability": ["Monitors"],
    "features.schedules.capability": ["Schedules"],
    "model": ["events"],
    "model.reply": ["Reply"],
    "model.errors": [
        "ConflictError",
        "FilesError",
        "InvalidMessageError",
        "MessageStateError",
        "MessageTooLargeError",
        "MidrunError",
        "NotFoundError",
        "QueueFullError",
        "SessionStateError",
        "StoreError",
    ],
    "views.http": ["create_app"],
    "client.blocking": ["Client"],
    "client.connect": ["connect"],
    "model.labels": ["format_follow_up", "format_steering"],
    "model.message": ["QueuedMessage", "queued_source"],
    "model.token": ["Grant"],
    "queue.message_queue": ["DEFAULT_MAX_PENDING", "MessageQueue"],
    "session.api": ["SessionAPI"],
    "session.compare": ["compare"],
    "features.forks.capability": ["Forks"],
    "session.pool": ["SessionPool"],
    "session.session": ["Session"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'midrun' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(f"midrun.{_MODULE_OF[name]}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
