from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import DeltaThinkingPart, FunctionModel

from midrun import Patience
from tests.support.scripted import agent_with

PNG = "iVBORw0KGgo="


def thinker():
    async def stream(messages, info):
        yield {0: DeltaThinkingPart(content="Let me ")}
        yield {0: DeltaThinkingPart(content="see.")}
        yield "Yes."

    return agent_with(FunctionModel(stream_function=stream))


def patient(model):
    return agent_with(model, capabilities=[Patience(first_wait=0.001)])


def overloaded():
    return ModelHTTPError(529, "m")
