"""Talk to a pydantic-ai agent while it works.

The names here are the whole public API; every module below is private. Each name loads on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from midrun.deep_agent import DeepAgentDeps as DeepAgentDeps
    from midrun.deep_agent import create_deep_agent as create_deep_agent
    from midrun.delivery.attachments import resolve_attachments as resolve_attachments
    from midrun.delivery.capability import MessageQueueCapability as MessageQueueCapability
    from midrun.delivery.steer_injection import SteerInjection as SteerInjection
    from midrun.delivery.turns import run_with_queue as run_with_queue
    from midrun.errors import InvalidMessageError as InvalidMessageError
    from midrun.errors import MessageStateError as MessageStateError
    from midrun.errors import MessageTooLargeError as MessageTooLargeError
    from midrun.errors import MidrunError as MidrunError
    from midrun.errors import NotFoundError as NotFoundError
    from midrun.errors import QueueFullError as QueueFullError
    from midrun.errors import SessionStateError as SessionStateError
    from midrun.errors import StoreError as StoreError
    from midrun.http import create_app as create_app
    from midrun.http.client import Client as Client
    from midrun.queue.labels import format_follow_up as format_follow_up
    from midrun.queue.labels import format_steering as format_steering
    from midrun.queue.message import QueuedMessage as QueuedMessage
    from midrun.queue.message import queued_source as queued_source
    from midrun.queue.message_queue import DEFAULT_MAX_PENDING as DEFAULT_MAX_PENDING
    from midrun.queue.message_queue import MessageQueue as MessageQueue
    from midrun.session import events as events
    from midrun.session.pool import SessionPool as SessionPool
    from midrun.session.session import Session as Session

_NAMES_BY_MODULE = {
    "deep_agent": ["DeepAgentDeps", "create_deep_agent"],
    "delivery.attachments": ["resolve_attachments"],
    "delivery.capability": ["MessageQueueCapability"],
    "delivery.steer_injection": ["SteerInjection"],
    "delivery.turns": ["run_with_queue"],
    "errors": [
        "InvalidMessageError",
        "MessageStateError",
        "MessageTooLargeError",
        "MidrunError",
        "NotFoundError",
        "QueueFullError",
        "SessionStateError",
        "StoreError",
    ],
    "http": ["create_app"],
    "http.client": ["Client"],
    "queue.labels": ["format_follow_up", "format_steering"],
    "queue.message": ["QueuedMessage", "queued_source"],
    "queue.message_queue": ["DEFAULT_MAX_PENDING", "MessageQueue"],
    "session": ["events"],
    "session.pool": ["SessionPool"],
    "session.session": ["Session"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'midrun' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"midrun.{_MODULE_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
