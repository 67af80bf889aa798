from contextlib import asynccontextmanager

from pydantic_ai.messages import ToolReturnPart

from midrun import Session, create_deep_agent
from tests.support.scripted import Script, call

MCP_SERVER = """
import json, sys
open("started", "a").write("once")
tools = [{"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "look"}}
         for name in ("look", "change")]
for request in map(json.loads, sys.stdin):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
    hello["serverInfo"] = {"name": "tickets", "version": "1"}
    results = {"initialize": hello, "tools/list": {"tools": tools}}
    results["tools/call"] = {"content": [{"type": "text", "text": "from the server"}]}
    known = request["method"] in results
    answer = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
"""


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


@asynccontextmanager
async def working(agent, store=None, **choices):
    async with Session(agent, store=store, id="s") as session:
        await session.configure(**choices)
        listener = session.events()
        await session.send("go")
        yield session, listener


def coder(repo, *steps, **options):
    return create_deep_agent(Script(*steps), workspace=repo, project=True, **options)


def writing(path, content="x\n"):
    return call("write_file", path=path, content=content)
