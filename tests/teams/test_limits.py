"""Talk that would never end by itself."""

import pytest

from midrun import InvalidMessageError, Session, Teams
from tests.support.scripted import Gate, Script, call, user_texts
from tests.teams.cast import Cast, limit_notice, member, say, settled, spawn, until


def always_answers(to):
    return lambda messages: say(to, "you") if user_texts(messages[-1:]) else "answered"


async def test_two_members_that_always_answer_each_other_stop_at_the_hop_limit_and_say_so(open_session):
    cast = Cast(
        lead=Script([spawn("ping", "pong"), say("ping", "serve")]),
        ping=Script(then=always_answers("pong")),
        pong=Script(then=always_answers("ping")),
    )
    lead = await open_session(cast.agent(max_hops=6))
    await lead.send("start")
    await settled(lead)
    assert (cast.heard("pong").count("] you"), cast.heard("ping").count("] you")) == (3, 2)
    assert "the hop limit was reached (max_hops=6)" in cast.results("pong")[-1]
    notice = await limit_notice(lead)
    assert notice.text.startswith("pong: the hop limit was reached (max_hops=6)")

    cast["lead"].steps = [say("ping", "serve again")]
    await lead.send("more")
    await settled(lead)
    assert (cast.heard("pong").count("] you"), cast.heard("ping").count("] you")) == (6, 4)


async def test_a_lead_that_answers_every_report_stops_too():
    cast = Cast(lead=Script(spawn("ann"), say("ann", "go"), then=always_answers("ann")))
    async with Session(cast.agent(max_hops=5)) as lead:
        await lead.send("start")
        await settled(lead)
    assert len(cast["ann"].requests) == 3 and "max_hops=5" in cast.results("lead")[-1]


@pytest.mark.parametrize(("limit", "requests"), [({"max_requests": 4}, 4), ({"max_tokens": 1}, 2)])
async def test_a_members_spend_is_bounded_across_turns_until_a_person_writes(limit, requests):
    cast = Cast(lead=Script([spawn("ann"), say("ann", "go")]), ann=Script(then=lambda _: call("work")))
    async with Session(cast.agent(**limit)) as lead:
        await lead.send("start")
        team = await settled(lead)
        assert len(cast["ann"].requests) == requests and team.members[0].state == "failed"
        assert f"the spend limit was reached ({next(iter(limit))}=" in cast.heard("lead")

        cast["lead"].steps = [say("ann", "go on"), "sent", say("ann", "and on")]
        await lead.send("let it go on")
        await settled(lead)
        assert len(cast["ann"].requests) == 2 * requests


async def test_members_and_depth_are_bounded_and_a_stop_reaches_every_level():
    digging = Gate()
    cast = Cast(
        lead=Script([spawn("a", "b", "c"), spawn("ann"), say("ann", "go")]),
        ann=Script([spawn("kid"), say("kid", "go")]),
        kid=Script(spawn("grandkid"), call("dig")),
    )
    async with Session(cast.agent({"dig": digging}, max_members=2, max_depth=2)) as lead:
        await lead.send("start")
        await digging.arrival()
        assert "the depth limit was reached (max_depth=2)" in cast.results("kid")[0]
        ann = await member(lead, "ann")
        await lead.wait_idle()
        await lead.stop()
        assert [each.name for each in (await settled(lead)).members] == ["ann"]
        (kid,) = (await ann.team()).members
        assert (kid.state, kid.status.lead) == ("stopped", lead.id)
    assert "the member limit was reached (max_members=2)" in cast.results("lead")[0]


async def test_agents_leave_room_in_a_members_queue_for_a_person(monkeypatch):
    monkeypatch.setattr("midrun.features.teams.limits.MAX_UNREAD", 2)
    digging = Gate()

    async def once_unread(_):
        await until(lead, lambda members: members["ann"].status.queued == 2)
        return say("ann", "third")

    async def once_digging(_):
        await digging.arrival()
        return [say("ann", "first"), say("ann", "second")]

    cast = Cast(lead=Script([spawn("ann"), say("ann", "go")], once_digging, once_unread), ann=Script(call("dig")))
    async with Session(cast.agent({"dig": digging})) as lead:
        await lead.wait_answer((await lead.send("start")).id)
    assert "ann has 2 messages unread" in cast.results("lead")[-1]


@pytest.mark.parametrize("limit", [{"max_hops": 0}, {"max_members": True}, {"max_tokens": 1.5}])
def test_a_bad_limit_is_named(limit):
    with pytest.raises(InvalidMessageError, match=next(iter(limit))):
        Teams(**limit)
