from pydantic_ai.messages import ToolReturnPart

from midrun import create_deep_agent
from tests.support.scripted import Script, call


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def shell(command, **more):
    return call("shell", command=command, **more)


def returns(history):
    """The tools' results, in the order of their calls."""
    parts = [part for message in history for part in message.parts if isinstance(part, ToolReturnPart)]
    return sorted(parts, key=lambda part: part.tool_call_id)


async def run(folder, *steps, **options):
    """The results of the calls in `steps`, by the agent as the command makes it, with no one to approve."""
    agent = create_deep_agent(Script(*steps), workspace=folder, **{"project": True} | options)
    return returns((await agent.run("go")).all_messages())
