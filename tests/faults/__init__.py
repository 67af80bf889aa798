"""Real `midrun serve` processes under real faults, judged from outside. Run `python -m tests.faults --help`."""
