"""The routes, one small router to a file. Each passes a checked request to the session protocol."""

from midrun.views.http.routes import (
    answers,
    branches,
    choices,
    compaction,
    events,
    history,
    hooks,
    messages,
    metrics,
    monitors,
    outbox,
    schedules,
    server,
    sessions,
    team,
    tokens,
    turns,
)

ROUTERS = [
    messages.router,  # Paths are tried in this order, and most requests are sends.
    events.router,
    turns.router,
    answers.router,
    choices.router,
    history.router,
    branches.router,
    compaction.router,
    outbox.router,
    team.router,
    monitors.router,
    schedules.router,
    sessions.router,
    tokens.router,
    hooks.router,
    metrics.router,
    server.router,
]
