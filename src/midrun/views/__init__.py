"""Ways to watch and talk to a session. They know only `SessionAPI`."""
