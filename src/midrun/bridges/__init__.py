"""Slack, GitHub and webhooks: each a way in, a destination, or both, over a pool's inbox and outbox."""
