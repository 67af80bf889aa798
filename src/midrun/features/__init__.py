"""Small things on the inbox and outbox: each a capability, its rules and its effects. None imports another."""
