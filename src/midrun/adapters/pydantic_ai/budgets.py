"""Makes the harness's `ToolBudgets` hold for a whole turn.

It counts in memory for one run, and a turn goes on in a new run after a restart, a wait or a late steer. So the
calls that it let through are noted, and shown to the next run's budgets again, with no tool behind them.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, SkipToolExecution
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import ToolDefinition

if TYPE_CHECKING:
    from pydantic_ai.capabilities import WrapToolExecuteHandler

_HARNESS = "pydantic_ai_harness.tool_budgets"


def are_possible() -> bool:
    """Not imported means that no agent has any."""
    return _HARNESS in sys.modules


@dataclass
class SpentBudgets:
    calls: list[dict[str, Any]] = field(default_factory=list)
    """As JSON data, the calls that count towards a budget."""

    @contextmanager
    def counting(self, ctx: RunContext[Any], call: ToolCallPart) -> Iterator[None]:
        """Goes around a call that the budgets have let through."""
        name, budgets = call.tool_name, _budgets(ctx)
        noted: dict[str, Any] = {"id": call.tool_call_id, "step": ctx.run_step, "tool": name}
        if any(name in each.refuse_repeats for each in budgets):
            noted["args"] = call.args_as_json_str()
        if "args" in noted or any(name in each.per_tool or each.total for each in budgets):
            self.calls.append(noted)
        try:
            yield
        except (SkipToolExecution, ApprovalRequired):
            self.calls = [each for each in self.calls if each is not noted]
            raise
        except Exception as error:
            noted["failed"] = not isinstance(error, CallDeferred)
            raise

    def forget(self, call_ids: Collection[str], step: int | None = None) -> None:
        """For calls that are about to be made again, and so will be counted again."""
        self.calls = [each for each in self.calls if each["id"] not in call_ids or step not in (None, each["step"])]

    async def restore(self, ctx: RunContext[Any]) -> None:
        for budgets in _budgets(ctx) if self.calls else ():
            for noted in self.calls:
                with suppress(SkipToolExecution, _FailedAgainError):
                    await budgets.wrap_tool_execute(
                        ctx,
                        call=ToolCallPart(noted["tool"], noted.get("args"), noted["id"]),
                        tool_def=ToolDefinition(name=noted["tool"]),
                        args={},
                        handler=_fail if noted.get("failed") else _succeed,
                    )


@dataclass
class KeptBudgets(AbstractCapability[Any]):
    """For the runs of one turn that no session saves."""

    spent: SpentBudgets = field(default_factory=SpentBudgets)

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def before_run(self, ctx: RunContext[Any]) -> None:
        await self.spent.restore(ctx)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        with self.spent.counting(ctx, call):
            return await handler(args)


def _budgets(ctx: RunContext[Any]) -> list[Any]:
    leaves: list[Any] = []
    if are_possible() and ctx.root_capability:
        ctx.root_capability.apply(leaves.append)
    return [each for each in leaves if isinstance(each, sys.modules[_HARNESS].ToolBudgets)]


class _FailedAgainError(Exception):
    pass


async def _succeed(args: dict[str, Any]) -> None:
    return None


async def _fail(args: dict[str, Any]) -> None:
    raise _FailedAgainError
