"""A store that the released build of format 1 is still working on, or left in a crash."""

import subprocess
import sys

import pytest

from midrun import Session
from tests.support.commands import environment
from tests.support.released import unpack
from tests.support.scripted import Script, agent_with, outline

OLD_WORKER = """
import asyncio, sys
from midrun import Session, SessionPool, StoreError, events
from tests.support.scripted import Script, agent_with, call, next_event

async def main():
    agent = agent_with(Script("first answer", call("work"), call("deploy")))
    agent.tool_plain(name="deploy", requires_approval=True)(lambda: print("deployed", flush=True))
    pool = await SessionPool(agent, store=sys.argv[1], lease=1).__aenter__()
    session = pool.session("s")
    await session.send("first"), await session.send("second")
    approval = await next_event(session.events(0), events.ApprovalRequested)
    await session.inject_external_message("waiting", "ci", "steer")
    print("ready", flush=True)
    await asyncio.to_thread(input)
    for write in (session.send("late"), session.approve(approval.id), pool.delete("s")):
        try:
            await write
        except StoreError:
            print("refused", flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("released"))


@pytest.mark.parametrize("crashed", [True, False])
async def test_the_store_opens_whole_and_an_old_worker_writes_no_more(released, database_url, crashed):
    command, env = [sys.executable, "-c", OLD_WORKER, database_url], environment(PYTHONPATH=str(released / "src"))
    with subprocess.Popen(
        command, cwd=released, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as old:
        try:
            assert old.stdout.readline() == "ready\n"
            if crashed:
                old.kill(), old.wait()
            async with Session(agent_with(Script(), name="new"), store=database_url, id="s") as session:
                if not crashed:
                    print(file=old.stdin, flush=True)
                    assert [old.stdout.readline() for _ in range(3)] == ["refused\n"] * 3
                status = await session.wait_idle()
                assert (status.approvals, status.turn, status.agent) == ([], 2, "new")
                assert outline(await session.history(full=True)) == [
                    *("user: first", "text: first answer", "user: second", "call: work", "result: worked"),
                    *("call: deploy", "interrupted: deploy", "user: [steering via ci] waiting", "text: done"),
                ]
        finally:
            old.kill()
