"""GitHub: an issue or a pull request is a session."""
