"""A seeded simulation of workers, people and faults, over the real rules and engine. Start at `episode.py`."""
