"""Any worker fires any session's schedule, since that is one rule on the session itself."""

from midrun.engine.carriers import Carrier
from midrun.rules import schedules

CARRIERS = {schedules.KIND: Carrier(then=schedules.fire)}
