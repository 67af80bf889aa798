"""An agent for `midrun serve --agent`, whose model is the provider at `PROVIDER_URL`."""

import os

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from midrun import Teams

provider = OpenAIProvider(
    base_url=os.environ["PROVIDER_URL"],
    api_key="test",
)
model = OpenAIChatModel("gpt-4o", provider=provider, settings={"extra_body": {"worker": os.getpid()}})
agent = Agent(model, capabilities=[Teams()])
