import argparse
import asyncio
import logging
import os
import sys
import tempfile
from contextlib import ExitStack

from tests.campaign.episode import MESSAGES
from tests.campaign.run import campaign
from tests.support import postgres

os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
logging.getLogger("midrun").setLevel(logging.CRITICAL)  # The failed turns are the campaign's own doing.
parser = argparse.ArgumentParser(prog="python -m tests.campaign")
parser.add_argument("--messages", type=int, default=3_000, help="for each store")
parser.add_argument("--stores", nargs="+", default=["memory", "sqlite", "postgres"])
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
failed = False
for name in arguments.stores:
    with ExitStack() as stack:
        url = None
        if name == "sqlite":
            url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/campaign.db"
        elif name == "postgres":
            url = stack.enter_context(postgres.Server()).url
        seeds = range(arguments.seed, arguments.seed + -(-arguments.messages // MESSAGES))
        counts, broken = asyncio.run(campaign(url, seeds))
    print(f"{name}: {len(broken)} breaches;", ", ".join(f"{count:,} {what}" for what, count in sorted(counts.items())))
    print(*broken[:20], sep="\n", flush=True)
    failed |= bool(broken)
sys.exit(failed)
