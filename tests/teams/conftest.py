from tests.sessions.conftest import open_session

__all__ = ["open_session"]
