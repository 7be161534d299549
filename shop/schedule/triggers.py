"""When a task is next due, as APScheduler triggers."""

from datetime import UTC, datetime, timedelta, tzinfo

from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger
from cronsim import CronSim, CronSimError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class CrontabTrigger(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own parser reads weekday 1 as Tuesday, and fires twice when clocks go back."""

    def __init__(self, expression: str, zone: tzinfo) -> None:
        self._expression = _SHORTHANDS.get(expression.lower(), expression)
        self._zone = zone
        if len(self._expression.split()) != 5:
            raise ValueError("it needs five fields: minute, hour, day, month and weekday")
        try:
            self.get_next_fire_time(None, datetime.now(UTC))
        except CronSimError as error:
            raise ValueError(str(error).lower()) from None
        except StopIteration:
            raise ValueError("it never comes") from None

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        times = CronSim(self._expression, now.astimezone(self._zone))
        # In the hour that comes twice, the parser may first offer the one that has passed.
        return next(time for time in times if time.timestamp() > now.timestamp())


def trigger_for(schedule: str | timedelta, zone: tzinfo) -> BaseTrigger:
    if isinstance(schedule, str):
        return CrontabTrigger(schedule, zone)
    # From a fixed start, so that every server reckons the same occurrences.
    start = datetime(2000, 1, 1, tzinfo=UTC)
    return IntervalTrigger(seconds=schedule.total_seconds(), start_date=start, timezone=UTC)
