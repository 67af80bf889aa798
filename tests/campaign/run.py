import asyncio
from collections import Counter

from midrun.queue.stores import open_store
from tests.campaign.episode import Episode
from tests.campaign.promises import broken_promises


async def campaign(url, seeds, *, at_once=6, until_broken=None):
    """Run an episode for each seed, and return what happened and what was broken.

    The seed fixes every choice of the senders and the model, but not how their steps interleave.
    """
    store, counts, broken, seeds = open_store(url, lease=1), Counter(), [], iter(seeds)

    async def work():
        for seed in seeds:
            episode = Episode(store, seed, counts)
            await episode.run()
            broken.extend(f"{breach} (seed {seed})" for breach in await broken_promises(episode))
            counts["requests"] += len(episode.provider.requests)
            if until_broken and any(breach.startswith(until_broken) for breach in broken):
                return

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(work())
    finally:
        await store.close()
    return counts, broken
