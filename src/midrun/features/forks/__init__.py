"""Lets the agent fork itself, to try several approaches side by side and keep one."""
