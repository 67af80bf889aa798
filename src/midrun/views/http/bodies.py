"""What requests and responses hold. Each class's docstring and fields also go into the OpenAPI document."""

from __future__ import annotations

import base64
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from midrun.model.attachments import attachment
from midrun.model.codec import summary
from midrun.model.errors import InvalidMessageError
from midrun.model.events import TurnEnded
from midrun.model.message import Content, Delivery, DeliveryMode, Mode, Priority, QueuedMessage, State
from midrun.model.status import Status

Number = Annotated[int, Field(ge=0, le=2**53)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True, defer_build=True)


class Attachment(Body):
    """A PNG, JPEG, GIF or WebP image, a PDF, or UTF-8 text. Its bytes decide which."""

    name: str = Field(default="attachment", max_length=255)
    data: str
    """The file's bytes in base64. A path or URL is never opened."""


class NewMessage(Body):
    text: str = ""
    """It may be empty if there are attachments."""
    source: str = Field(default="http", max_length=1024)
    """Shown to the model in the message's label."""
    mode: Mode = "auto"
    """While the session is busy, `steer` goes before the next model request and the others after the turn."""
    metadata: dict[str, Any] | None = None
    """Your own data. It never reaches the model."""
    delivery_mode: DeliveryMode = "one_at_a_time"
    key: str | None = None
    """Makes a retry harmless: a key seen before gives the first message's id."""
    interrupt: bool = False
    """Steer, and end the model call or running tools now."""
    attachments: list[Attachment] | None = None
    expect_turn: Number | None = None
    """Refuse the message unless this is the running turn."""
    subagent: str | None = None
    """Steer this running subagent instead of the agent."""

    def content(self) -> Content:
        items = []
        for file in self.attachments or ():
            try:
                items.append(attachment(file.name, base64.b64decode("".join(file.data.split()), validate=True)))
            except ValueError as error:
                cause = error if isinstance(error, InvalidMessageError) else "its data is not base64"
                raise InvalidMessageError(f"could not attach {file.name!r}: {cause}") from None
        return [self.text, *items] if items else self.text


class MessageChange(Body):
    """The given fields change together, or none does."""

    text: str = ""
    """Replaces the text and keeps the attachments."""
    priority: Priority = "steering"
    before: str | None = None
    """The id of the message to go ahead of, or null to go last."""


class ApprovalAnswer(Body):
    approved: bool
    reason: str | None = Field(default=None, max_length=4_000)
    """Told to the model with a refusal."""


class Query(Body):
    model_config = ConfigDict(strict=False)


class WaitQuery(Query):
    wait: float = Field(default=0, ge=0, le=3600)
    """Seconds to wait for the end of the turn that delivers the message."""


class EventsQuery(Query):
    after: Number = 0
    """The last `seq` seen; the `Last-Event-ID` header overrides it. With neither, the stream starts now."""


class ListQuery(Query):
    limit: int = Field(default=100, ge=1, le=10_000)


class HealthQuery(Query):
    ready: bool = False
    """Also require that the store answers and that the worker is not shutting down."""


class Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Accepted(Reply):
    id: str
    delivery: Delivery


class Message(Reply):
    id: str
    state: State
    priority: Priority
    delivery: Delivery
    delivery_mode: DeliveryMode
    source: str | None
    """Null for a message typed locally."""
    text: str
    attachments: list[str]
    metadata: dict[str, Any]
    key: str | None
    position: int
    interrupt: bool
    subagent: str | None
    turn: int | None
    error: str | None
    created_at: str
    settled_at: str | None
    answer: TurnEnded | None = None
    """How its turn ended. It is given only for a single message, once that turn is over."""


def shown(message: QueuedMessage) -> dict[str, Any]:
    """The data of a `Message`."""
    extra = ("delivery_mode", "metadata", "key", "created_at", "settled_at")
    return summary(message) | {name: getattr(message, name) for name in extra}


class Messages(Reply):
    messages: list[Message]


class Sessions(Reply):
    sessions: list[Status]


class Done(Reply):
    ok: Literal[True]


class Error(Reply):
    error: str
    code: str
