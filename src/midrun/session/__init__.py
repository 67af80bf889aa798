"""One long-lived conversation: idle or busy, turns, events, saving and leases. Private: import from `midrun`."""

from midrun.session import events as events
