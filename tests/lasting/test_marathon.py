from tests.lasting.marathon import FAULTS, TASKS, Marathon


async def test_a_short_marathon(api):
    counts = await Marathon(api, 20, restart_every=10, parks=False).run()
    assert counts["answered"] == 20 and all(counts[each] for each in (*FAULTS, *TASKS, "compacted", "set_aside"))
