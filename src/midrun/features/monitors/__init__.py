"""Commands whose lines steer a session."""
