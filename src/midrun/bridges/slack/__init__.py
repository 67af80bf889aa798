"""Slack: a thread or a direct message is a session."""
