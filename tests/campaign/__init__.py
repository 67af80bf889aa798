"""A seeded fault campaign. For a long one: python -m tests.campaign --messages 100000"""
