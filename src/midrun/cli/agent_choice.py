"""Turns `--model`, `--base-url`, `--agent`, `--deps` and `--yes` into something to run turns with."""

from __future__ import annotations

import inspect
import os
import pkgutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from midrun.model.errors import InvalidMessageError, MidrunError
from midrun.model.setup import Setup
from midrun.model.text import describe

if TYPE_CHECKING:
    from pydantic_ai.models import Model

READY_MADE = "midrun"
DEFAULT_MODELS = {
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5-5",
    "OPENAI_API_KEY": "openai:gpt-6.2-sol",
    "GOOGLE_API_KEY": "google:gemini-3.8-flash",
    "GEMINI_API_KEY": "google:gemini-3.8-flash",
}
_NO_KEY = """no model is chosen and no API key is set.
Set ANTHROPIC_API_KEY, OPENAI_API_KEY or GOOGLE_API_KEY, or pass --model (with --base-url for Ollama and the like).
To try it with no key, run: midrun demo"""


@dataclass
class AgentChoice:
    """Making one checks all that can be checked at once. `load` does the slow part."""

    model: str | None
    base_url: str | None
    agent: str | None
    deps: str | None
    yes: bool

    def __post_init__(self) -> None:
        if self.deps and not self.agent:
            raise InvalidMessageError("--deps goes with --agent")
        if self.base_url and not self.base_url.lower().startswith(("http://", "https://")):
            raise InvalidMessageError("--base-url must start with http:// or https://")
        if self.base_url and not self.model:
            raise InvalidMessageError("--base-url needs --model, the name of one of that server's models")
        if not self.model and not self.agent:
            self.model = _default_model()

    @property
    def is_local(self) -> bool:
        return not self.base_url and (self.model or "").partition(":")[0].lower() == "local"

    @property
    def label(self) -> str:
        return self.model or self.agent or ""

    def name(self, given: str | None, setup: Setup | None) -> str:
        """The name that the agent's sessions belong to. `setup` is needed only with `--agent`."""
        if given is not None:
            return given
        return (setup.agent.name or "") if self.agent and setup else READY_MADE

    def load(self) -> Setup:
        from pydantic_ai.agent import AbstractAgent
        from pydantic_ai.capabilities import HandleDeferredToolCalls
        from pydantic_ai.usage import UsageLimits

        from midrun.coder.agent import DeepAgentDeps, create_deep_agent

        # The framework's 50 requests would cut ordinary work short, and someone is there to stop a runaway.
        options: dict[str, Any] = {"usage_limits": UsageLimits(request_limit=None)}
        if not self.agent:
            ready_made = create_deep_agent(self.load_model(), allow_writes=self.yes, allow_commands=self.yes)
            return Setup(ready_made, DeepAgentDeps(), options)
        agent = _imported("--agent", self.agent)
        if not isinstance(agent, AbstractAgent):
            raise InvalidMessageError(f"--agent {self.agent} is a {type(agent).__name__}, not a pydantic-ai agent")
        options = {}
        if self.model or agent.model is None:
            self.model = self.model or _default_model()
            options["model"] = self.load_model()
        if self.yes:
            options["capabilities"] = [
                HandleDeferredToolCalls(lambda ctx, asked: asked.build_results(approve_all=True))
            ]
        return Setup(agent, self.deps and _imported("--deps", self.deps, call=True), options)

    def load_model(self) -> Model:
        from pydantic_ai import UserError
        from pydantic_ai.models import infer_model

        provider, _, name = (self.model or "").partition(":")
        try:
            if self.is_local:
                from midrun.coder.local_model import start

                return start(name)
            if not self.base_url:
                return infer_model(self.model or "")
            from pydantic_ai.models.openai import OpenAIChatModel
            from pydantic_ai.providers.openai import OpenAIProvider

            name = name if provider in ("openai", "openai-chat", "ollama") else self.model or ""
            return OpenAIChatModel(name, provider=OpenAIProvider(base_url=self.base_url))
        except MidrunError:
            raise
        except (UserError, ImportError, ValueError) as error:
            raise InvalidMessageError(
                f"cannot use the model {self.model}: {error}\nTo try it with no key, run: midrun demo"
            ) from None


def _default_model() -> str:
    for key, model in DEFAULT_MODELS.items():
        if os.environ.get(key, "").strip():
            return model
    raise InvalidMessageError(_NO_KEY)


def _imported(option: str, reference: str, *, call: bool = False) -> Any:
    module, _, attribute = reference.strip().rpartition(":")
    if not module or not attribute:
        raise InvalidMessageError(f"{option} takes MODULE:ATTR, such as my_app:agent, not {reference!r}")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).resolve().parent, Path(module).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        value = pkgutil.resolve_name(f"{module}:{attribute}")
        return value() if call and (inspect.isfunction(value) or inspect.isclass(value)) else value
    except Exception as error:
        raise InvalidMessageError(f"cannot load {option} {reference}: {describe(error)}") from None
