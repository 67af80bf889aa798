"""pydantic-deep's listener, with the least that it could do behind it: add the message to a list."""

import sys
from pathlib import Path

from apps.cli.external_messages import SessionEndpoint

if __name__ == "__main__":
    received = []
    SessionEndpoint(lambda message: received.append(message) or "queued", Path(".midrun")).start()
    sys.stdin.read()
