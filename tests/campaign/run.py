import asyncio
import traceback
from collections import Counter

from midrun.store import open_store
from tests.campaign.episode import Episode
from tests.campaign.promises import broken_promises


async def campaign(url, seeds, *, at_once=6, until_broken=None, patience=300):
    """Run an episode for each seed, and return what happened and what was broken.

    The seed fixes every choice of the senders and the model, but not how their steps interleave.
    An episode that raises, or that has not ended after `patience` seconds, is a breach too.
    """
    store, counts, broken, seeds = open_store(url, lease=1), Counter(), [], iter(seeds)

    async def work():
        for seed in seeds:
            episode = Episode(store, seed, counts)
            try:
                await episode.run(patience)
            except Exception as error:
                breaches = [f"unfinished: {''.join(traceback.format_exception(error))}"]
            else:
                breaches = await broken_promises(episode)
            broken.extend(f"{breach} (seed {seed})" for breach in breaches)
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
