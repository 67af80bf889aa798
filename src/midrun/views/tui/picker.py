"""The list of saved sessions to reopen."""

from __future__ import annotations

import time
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from midrun.model.status import Status
from midrun.model.text import one_line
from midrun.views import wording


class Picker(ModalScreen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "dismiss(None)")]
    CSS = """
    OptionList, OptionList:focus { height: 100%; border: round ansi_cyan; text-wrap: nowrap; text-overflow: ellipsis; }
    OptionList:focus > .option-list--option-highlighted {
        color: ansi_default; background: ansi_default; text-style: reverse;
    }
    """

    def __init__(self, sessions: list[Status]) -> None:
        super().__init__()
        self._sessions = sessions

    def compose(self) -> ComposeResult:
        options = OptionList(*(Option(_label(status), id=status.id) for status in self._sessions))
        options.border_title, options.border_subtitle = "Saved sessions", "Enter opens, Esc goes back"
        yield options

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option.id)


def _label(status: Status) -> Text:
    when = time.strftime("%b %d %H:%M", time.localtime(status.updated))
    left = wording.left_over(status)
    return Text.assemble(f"{when}  {status.id}  ", (left and f"({left}) ", "yellow"), one_line(status.title))
