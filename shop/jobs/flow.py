"""An actor's flow control, as it was declared."""

import re
from dataclasses import dataclass

from shop.errors import ConfigurationError

_SPANS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}


@dataclass(frozen=True)
class Rate:
    starts: int
    seconds: float

    @classmethod
    def parse(cls, text: object) -> "Rate":
        found = re.fullmatch(r"\s*(\d{1,9})\s*(?:/|per)\s*([a-z]+?)s?\s*", str(text).lower())
        if not found or found[2] not in _SPANS or not int(found[1]):
            raise ConfigurationError(
                f'rate_limit is {text!r}. Write it as "5/second", "100/minute" or "1000/hour".'
            )
        return cls(int(found[1]), _SPANS[found[2]])


@dataclass(frozen=True)
class Flow:
    unique: bool = False
    rate: Rate | None = None
    concurrency: int | None = None
    # For `unique_for`. It only makes the actor's jobs wait in a lane, with their key.
    drops_repeats: bool = False
    in_order: bool = False
    # The rate and the concurrency hold for each `limit_key` apart.
    per_key: bool = False
    # Actors that name the same budget share one rate. By default each has its own.
    budget: str | None = None
