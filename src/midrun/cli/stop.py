"""`midrun stop`"""

from __future__ import annotations

import json
import sys

from midrun.cli import options
from midrun.cli.queue import print_messages
from midrun.client.blocking import Client
from midrun.views import wording


def stop(url: options.Url = None, session: options.RemoteSession = None, as_json: options.Json = False) -> None:
    """End the turn, and hold all that waits."""
    with Client(url, session=session) as client:
        held = client.stop()
        if client.status().get("silent"):
            print(wording.SILENT, file=sys.stderr)
    if as_json:
        print(json.dumps({"messages": held}))
    else:
        print_messages(held, "Stopped. Nothing was waiting.")
