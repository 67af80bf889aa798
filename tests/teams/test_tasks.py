"""The shared task list."""

import asyncio
import re

from midrun import Session
from tests.support.scripted import Gate, Script, call
from tests.teams.cast import Cast, assign, member, results, settled, spawn


def add(text, *after):
    return call("add_team_task", description=text, depends_on=list(after))


def worker(messages):
    """Claims and finishes tasks until none is ready."""
    last = str(next(iter(results(messages[-1:])), ""))
    if claimed := re.match(r"Task (\d+) is yours", last):
        return call("finish_team_task", task_id=int(claimed[1]), result=f"result {claimed[1]}")
    return "resting" if last.startswith("No task") else call("claim_team_task")


async def test_members_that_claim_at_once_never_share_a_task_and_keep_to_its_dependencies(open_session):
    names, together = ("ann", "ben", "cat"), asyncio.Barrier(3)

    async def claim_together(_):
        await together.wait()
        return call("claim_team_task", task_id=1)

    adds = [add("one"), add("two"), add("three"), add("four", 1, 2, 3), add("five", 4), add("six", 4)]
    cast = Cast(lead=Script([spawn(*names), *adds]), **{name: Script(claim_together, then=worker) for name in names})
    lead = await open_session(cast.agent())
    await lead.send("start")
    team = await settled(lead)

    firsts = [cast.results(name)[0] for name in names]
    assert sorted("cannot be claimed" in first for first in firsts) == [False, True, True]
    claims = {name: re.findall(r"Task (\d) is yours", str(cast.results(name))) for name in names}
    assert sorted((int(id), name) for name in names for id in claims[name]) == [(t.id, t.owner) for t in team.tasks]
    assert [(task.state, task.result) for task in team.tasks] == [("done", f"result {id}") for id in range(1, 7)]
    assert "Task 1 gave: result 1\nTask 2 gave: result 2" in "".join(cast.results(team.tasks[3].owner))


async def test_a_failed_members_task_is_freed_and_another_is_woken_for_it(open_session):
    cast = Cast(
        lead=Script([spawn("ann", "ben"), assign("ann", "dig")]),
        ann=Script(RuntimeError("out of spades")),
        ben=Script(then=worker),
    )
    lead = await open_session(cast.agent())
    await lead.send("start")
    team = await settled(lead)
    assert [each.state for each in team.members] == ["failed", "idle"]
    assert (team.tasks[0].state, team.tasks[0].owner) == ("done", "ben")
    assert "My turn failed: RuntimeError: out of spades\n  Task 1 is back on the list." in cast.heard("lead")


async def test_what_the_list_refuses():
    cast = Cast(
        lead=Script([add("early"), spawn("ann"), add("loop", 1), assign("ann", "one"), add("two", 1), add("two", 1)]),
        ann=Script(
            [call("claim_team_task", task_id=2), call("finish_team_task", task_id=2), assign("ann", "mine")],
            [call("claim_team_task", task_id=9), call("finish_team_task", task_id=1, give_back=True)],
        ),
    )
    gate = cast["ann"].steps[0] = [Gate(None), *cast["ann"].steps[0]]
    async with Session(cast.agent()) as lead:
        await lead.wait_answer((await lead.send("start")).id)
        gate[0].open()
        team = await settled(lead)
    assert "there is no team" in cast.results("lead")[0] and "there is no task 1" in cast.results("lead")[2]
    wanted = ["it waits for task 1", "you do not hold task 2", "only the lead assigns", "no task 9", "back on the list"]
    assert [part in result for part, result in zip(wanted, cast.results("ann"), strict=True)] == [True] * 5
    assert [task.state for task in team.tasks] == ["ready", "blocked", "blocked"]


async def test_a_call_whose_result_was_lost_adds_no_second_task(monkeypatch):
    cast, hung = Cast(lead=Script(spawn("ann"), assign("ann", "dig"))), Gate()
    async with Session(cast.agent()) as lead:
        transact = lead._store.transact

        async def hang_after_adding(session, rule, *args):
            result = await transact(session, rule, *args)
            if rule.__name__ == "add" and not hung.passes:
                await hung()
            return result

        monkeypatch.setattr(lead._store, "transact", hang_after_adding)
        await lead.send("start")
        await hung.arrival()
        cast["lead"].steps = [assign("ann", "dig")]
        await lead.send("try again", interrupt=True)
        team = await settled(lead)
    assert len(team.tasks) == 1 and cast.heard("ann").count("Task 1 is yours") == 1
    assert cast.results("lead")[-1] == "Task 1 is assigned to ann."


async def test_a_member_that_a_person_cancels_lets_go_of_its_task():
    digging = Gate()
    cast = Cast(lead=Script([spawn("ann"), assign("ann", "dig")]), ann=Script(call("dig")))
    async with Session(cast.agent({"dig": digging})) as lead:
        await lead.send("start")
        await digging.arrival()
        await (await member(lead, "ann")).cancel()
        team = await settled(lead)
    assert team.tasks[0].state == "ready" and "A person cancelled me." in cast.heard("lead")
