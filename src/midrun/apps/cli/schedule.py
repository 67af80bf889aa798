"""`midrun schedule`"""

from __future__ import annotations

import asyncio
import re
from typing import Annotated, Literal

from typer import Argument, Option

from midrun.apps.cli import here, options, stdin
from midrun.apps.display.typed import choose
from midrun.features.schedules import times
from midrun.features.schedules.data import Timing
from midrun.kernel.data.codec import dumps
from midrun.kernel.data.errors import InvalidMessageError
from midrun.kernel.data.text import one_line

_USAGE = "use: midrun schedule [add TEXT (--at TIME | --after DURATION | --every DURATION | --cron LINE) | cancel ID]"
_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}
_PART = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([smhd]|$)")


def schedule(
    action: Annotated[Literal["list", "add", "cancel"], Argument(case_sensitive=False)] = "list",
    words: Annotated[
        list[str] | None, Argument(help="For add: the text, or -. For cancel: an id, or its start.", show_default=False)
    ] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="Such as 09:00 or 2030-01-31T09:00.")] = None,
    after: Annotated[str | None, Option(metavar="DURATION", help="Such as 90, 10m or 1h30m.")] = None,
    every: Annotated[str | None, Option(metavar="DURATION", help="Repeat this often.")] = None,
    cron: Annotated[str | None, Option(metavar="LINE", help="Repeat on this line, such as '0 9 * * mon-fri'.")] = None,
    max_fires: Annotated[int | None, Option(metavar="N", help="Stop repeating after this many.")] = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help="By default this machine's.")] = None,
    steer: Annotated[bool, Option("--steer", help="Steer a running turn instead of following it.")] = False,
    key: Annotated[
        str | None, Option(metavar="TEXT", help="Adding one with a key that is in use replaces that schedule.")
    ] = None,
    url: options.LiveUrl = None,
    store: options.LiveStore = None,
    session: here.Session = None,
    as_json: options.Json = False,
) -> None:
    """List, add or cancel messages that are sent later."""
    text, timed = " ".join(words or ()), any(each is not None for each in (at, after, every, cron))
    if bool(words) != (action != "list") or timed != (action == "add"):
        raise InvalidMessageError(_USAGE)
    timing = Timing(
        at=at,
        after=_seconds(after),
        every=_seconds(every),
        cron=cron,
        max_fires=max_fires,
        timezone=times.local_zone(needed=cron is not None) if timed and timezone is None else timezone,
        mode="steer" if steer else "auto",
        key=key,
    )
    if action == "add" and text == "-":
        text = stdin.read_all()

    async def act() -> str:
        async with here.find(url, store, session, adds=action == "add") as found:
            target = found.session()
            if action == "add":
                added = await target.schedule(text, **timing)
                said = f"Scheduled {added.id[:8]}: {added.when()}."
                if found.in_store:
                    said += f" It is answered while session {target.id} is open or served."
                return dumps(vars(added)) if as_json else said if added.state == "waiting" else "It has fired already."
            await found.statuses()  # A mistyped session is not one with no schedules.
            waiting = await target.schedules()
            if action == "cancel":
                ids = [each.id for each in waiting if each.id.startswith(text.lower())]
                cancelled = await target.cancel_schedule(choose(text, ids, "schedule") if ids else text)
                return dumps(vars(cancelled)) if as_json else f"Cancelled {cancelled.id[:8]}."
        if as_json:
            return dumps({"schedules": list(map(vars, waiting))})
        return "\n".join(f"{each.id[:8]}  {each.summary()}" for each in waiting) or "Nothing is scheduled."

    print(asyncio.run(act()))


def _seconds(duration: str | None) -> float | None:
    if duration is None:
        return None
    text = duration.strip().lower()
    parts = _PART.findall(text) if len(text) < 100 else []
    if not parts or _PART.sub("", text) or (len(parts) > 1 and not parts[-1][1]):
        raise InvalidMessageError(f"{one_line(duration)!r} is not a duration: write 90, 45s, 10m, 1h30m or 2d")
    return sum(float(number) * _UNITS[unit or "s"] for number, unit in parts)
