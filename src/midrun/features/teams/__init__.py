"""Agents that message each other: in a team, or as peers. Each message is an effect, and each teammate a session."""
