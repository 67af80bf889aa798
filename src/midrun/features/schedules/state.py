"""What a session's header holds of its schedules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from midrun.kernel.store.feature_state import FeatureState


@dataclass(frozen=True)
class SchedulesState(FeatureState):
    key = "schedules"

    resting: Sequence[str] = ()
    """The schedules whose last message has waited so long that their times are counted in bulk."""
