"""A member's own monitors and schedules are no way round its team's limits, its stop or its end."""

from midrun import Session, events
from tests.support.scripted import Script, call, next_event
from tests.teams.cast import Cast, limit_notice, member, say, settled, spawn, until


async def started(lead):
    await lead.send("start")
    await settled(lead)
    return await member(lead, "ann")


async def test_they_do_not_restart_a_stopped_team_and_end_with_it():
    cast = Cast(lead=Script([spawn("ann"), say("ann", "go")]))
    async with Session(cast.agent()) as lead:
        ann = await started(lead)
        await lead.stop()
        await until(lead, lambda members: members["ann"].state == "stopped")
        await ann.schedule("ring", after=0, every=3_600)
        await ann.start_monitor("echo line; sleep 600")
        await until(lead, lambda members: members["ann"].status.held == 2)
        assert len(cast["ann"].requests) == 1

        await lead.resume()
        await settled(lead)
        assert "schedule] ring" in cast.heard("ann") and "monitor:echo] line" in cast.heard("ann")

        listener = ann.events((await ann.status()).last_event)
        await lead.dissolve_team()
        assert (await next_event(listener, events.MonitorChanged)).state == "stopped"
        assert await ann.schedules() == [] and (await ann.status()).state == "idle"


async def test_they_do_not_start_its_spend_afresh():
    cast = Cast(lead=Script([spawn("ann"), say("ann", "go")]), ann=Script(call("work")))
    async with Session(cast.agent(max_requests=2)) as lead:
        ann = await started(lead)
        await ann.schedule("ring", after=0, every=3_600)
        assert "Its monitors and schedules have been ended" in (await limit_notice(lead)).text
        assert len(cast["ann"].requests) == 2 and await ann.schedules() == []
