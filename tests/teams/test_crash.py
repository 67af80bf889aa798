"""A lead and three members on two Postgres workers, which are killed in turn until the task list is done."""

import asyncio
import json
import os
import re
import signal
import threading
from collections import Counter
from contextlib import ExitStack

import pytest

import midrun
from tests.cli.warm import Running
from tests.support.providers import OpenAIChat, ProviderServer
from tests.support.scripted import user_texts

NAMES = ["ann", "ben", "cat"]
DEPENDS = [[], [], [], [1], [2, 3], [4, 5]]
FATAL = ["claim_team_task", "message_teammate", "finish_team_task"]
"""A worker is killed as it asks the model about the result of each of these in turn."""


def calls_of(body):
    """Each call that has succeeded: its tool, arguments and result."""
    results = {m["tool_call_id"]: m["content"] for m in body["messages"] if m["role"] == "tool"}
    calls = [(c["function"], results[c["id"]]) for m in body["messages"] for c in m.get("tool_calls") or ()]
    return [(f["name"], json.loads(f["arguments"]), text) for f, text in calls if re.match("T[ae]|Sent|Add|No t", text)]


def name_in(body):
    found = re.search(r"You are (\w+), a member", OpenAIChat().instructions(body))
    return found[1] if found else "lead"


def play(body):
    """A model with no memory but the conversation. It makes again a call that was interrupted."""
    name, done = name_in(body), calls_of(body)
    if name == "lead":
        plan = [("spawn_team", {"team_name": "crew", "members": [{"name": each} for each in NAMES]})]
        plan += [("add_team_task", {"description": f"job {n}", "depends_on": d}) for n, d in enumerate(DEPENDS, 1)]
        plan += [("message_teammate", {"member_name": "all", "message": "<welcome>"})]
        return plan[len(done) : len(done) + 1] or "noted"
    claims = [index for index, (tool, _, _) in enumerate(done) if tool == "claim_team_task"]
    if held := claims and re.match(r"Task (\d+)", done[claims[-1]][2]):
        following = NAMES[(NAMES.index(name) + 1) % 3]
        plan = [("message_teammate", {"member_name": to, "message": f"<{held[1]} {to}>"}) for to in (following, "lead")]
        plan += [("finish_team_task", {"task_id": int(held[1]), "result": name}), ("claim_team_task", {})]
        return [plan[len(done) - claims[-1] - 1]]
    return "resting" if claims and body["messages"][-1]["role"] == "tool" else [("claim_team_task", {})]


class Killer(ProviderServer):
    """Kills the worker that is asking, so each death falls in the midst of the work, however slow the machine."""

    def __init__(self):
        super().__init__(OpenAIChat(), lambda items: play(self.asking.body))
        self.asking, self.lock = threading.local(), threading.Lock()
        self.fatal, self.killed, self.ours = list(FATAL), [], set()
        self.whole = threading.Event()
        """Set while two workers are up."""

    def reply(self, body, size=0):
        self.asking.body, done = body, calls_of(body)
        if self.fatal and name_in(body) != "lead" and done and done[-1][0] == self.fatal[0]:
            assert self.whole.wait(90)
        with self.lock:
            due = self.fatal and name_in(body) != "lead" and done and done[-1][0] == self.fatal[0]
            if due and self.whole.is_set() and body["worker"] in self.ours:
                self.whole.clear()
                self.ours.remove(body["worker"])
                os.kill(body["worker"], signal.SIGKILL)
                self.killed.append(self.fatal.pop(0))
            return super().reply(body, size)


@pytest.mark.timeout(300)
async def test_a_team_finishes_its_list_while_its_workers_are_killed_in_turn(postgres_url, tmp_path):
    with Killer() as provider, ExitStack() as stack:

        async def start_workers():
            options = ["--agent", "tests.teams.served:agent", "--store", postgres_url, "--port", "0", "--lease", "2"]
            env = {"MIDRUN_TOKEN": "t0ken", "PROVIDER_URL": f"{provider.url}/v1"}
            missing = range(2 - len(provider.ours))
            for each in [stack.enter_context(Running("serve", *options, cwd=tmp_path, **env)) for _ in missing]:
                await asyncio.to_thread(each.served_url)
                provider.ours.add(each.process.pid)
            provider.whole.set()

        await start_workers()
        async with midrun.connect(postgres_url) as sessions:
            lead = sessions.session("release")
            await lead.send("Do the six jobs.")
            finished = asyncio.create_task(lead.wait_team())
            while not finished.done():
                if provider.fatal and not provider.whole.is_set():
                    await start_workers()
                await asyncio.wait([finished], timeout=0.05)
            team = finished.result()
            members = {each.name: lead.teammate(each.session) for each in team.members} | {"lead": lead}
            histories = {name: await session.history() for name, session in members.items()}
            outboxes = {name: await session.outbox() for name, session in members.items()}
            turns = {name: (await session.status()).turn for name, session in members.items()}

    assert provider.killed == FATAL and not provider.refusals
    assert [(task.state, task.result) for task in team.tasks] == [("done", task.owner) for task in team.tasks]
    assert len(team.tasks) == 6 and {effect.state for box in outboxes.values() for effect in box} == {"sent"}

    wanted = Counter((name, "lead", "<welcome>") for name in NAMES)
    for task in team.tasks:
        for to in (NAMES[(NAMES.index(task.owner) + 1) % 3], "lead"):
            wanted[to, task.owner, f"<{task.id} {to}>"] = 1
    last = {}
    for body in provider.bodies:
        said = "\n".join(value for kind, value in OpenAIChat().items(body) if kind == "user")
        seen = Counter((name_in(body), *found) for found in re.findall(r"via agent:(\w+)\] (<.*?>)", said))
        assert set(seen.values()) <= {1}, "a request had a message twice"
        last[name_in(body)] = seen
    assert sum(last.values(), Counter()) == wanted
    told = "\n".join(user_texts(histories["lead"]))
    assert [told.count(f"agent:{name}] I have finished my turn") for name in NAMES] == [turns[n] for n in NAMES]
