"""The simulated shop's own code: its actors, release by release, and what a job can do."""

from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from decimal import Decimal

import sqlalchemy as sa
from greenlet import getcurrent
from hypothesis import strategies as st

import shop

HOUR, DAY = 3600, 86400
RETRY_DELAY = 100
RETRY_FOR = UNIQUE_FOR = EXPIRES = 2 * HOUR
RATE = 2
# Two keys, and the first in two spellings.
KEYS = (Decimal("1.5"), Decimal("2"), Decimal("1.50"))
THEN, ON_FAILURE = "then", "on_failure"


@dataclass(frozen=True, repr=False)
class Options:
    # None, "unique", "unique_for", "in_order" or "in_order unique_for".
    keyed: str | None = None
    concurrency: int | None = None
    has_a_rate: bool = False
    per_key: bool = False
    retries: int = 1
    retry_for: bool = False
    on_failure: bool = False
    keep: bool = False
    # Its jobs are high, normal and low in turn.
    has_priorities: bool = False
    expires: bool = False
    # For another class than that of its errors.
    retry_on: bool = False

    def has(self, option):
        return option in (self.keyed or "").split()

    def __repr__(self):
        chosen = (each for each in fields(self) if getattr(self, each.name) != each.default)
        return f"Options({', '.join(f'{e.name}={getattr(self, e.name)!r}' for e in chosen)})"

    def for_the_decorator(self):
        options = {
            "unique": ["key"] * (self.has("unique") or self.has("unique_for")),
            "unique_for": self.has("unique_for") and timedelta(seconds=UNIQUE_FOR),
            "in_order": ["key"] * self.has("in_order"),
            "concurrency": self.concurrency,
            "rate_limit": self.has_a_rate and f"{RATE}/minute",
            "per": ["key"] * self.per_key,
            "retry_for": self.retry_for and timedelta(seconds=RETRY_FOR),
            "keep": self.keep and timedelta(days=400),
            "expires": self.expires and timedelta(seconds=EXPIRES),
            "retry_on": self.retry_on and KeyError,
        }
        given = {name: value for name, value in options.items() if value}
        return given | {"retry_delays": [RETRY_DELAY] * self.retries}


def _allowed(options):
    return replace(
        options,
        retry_for=options.retry_for and bool(options.retries),
    )


_seldom = st.sampled_from([False, False, True])
any_options = st.builds(
    Options,
    st.sampled_from([None, "unique", "in_order", "unique", "unique_for", "in_order unique_for"]),
    st.sampled_from([None, None, 1, 2]),
    _seldom,
    st.booleans(),
    st.sampled_from([1, 0, 2]),
    _seldom,
    _seldom,
    st.booleans(),
    st.booleans(),
    _seldom,
    st.sampled_from([False] * 5 + [True]),
).map(_allowed)


@dataclass(frozen=True)
class Version:
    """One actor in one release."""

    options: Options
    # The oldest first. All but the last are its aliases.
    names: tuple
    queue: str = "async"
    has_swapped_parameters: bool = False

    def changed(self, how):
        if how == "rename":
            return replace(self, names=(*self.names, f"{self.names[-1]}x"))
        if how == "drop aliases":
            return replace(self, names=self.names[-1:])
        if how == "move":
            return replace(self, queue="other" if self.queue == "async" else "async")
        return replace(self, has_swapped_parameters=not self.has_swapped_parameters)


def _function(has_swapped_parameters, body):
    def function(key: Decimal, serial: int, stamp: int):
        body(serial, stamp)

    def swapped(key: Decimal, stamp: int, serial: int):
        body(serial, stamp)

    return swapped if has_swapped_parameters else function


def _follow(serial: int):
    pass


class Release:
    """`versions` has None for an actor that is yet to be written."""

    def __init__(self, system, versions):
        self.versions = versions
        system.uninstall()
        self.then = shop.actor(_follow, actor_name=THEN)
        self.actors = [each and self._declare(index, each) for index, each in enumerate(versions)]
        self.code = system.uninstall()

    def _declare(self, index, version):
        options = version.options.for_the_decorator()
        if version.options.on_failure:
            handler = _function(version.has_swapped_parameters, lambda *_: None)
            options["on_failure"] = shop.actor(handler, actor_name=f"{ON_FAILURE}{index}")
        return shop.actor(
            _function(version.has_swapped_parameters, _take_orders),
            actor_name=version.names[-1],
            aliases=version.names[:-1],
            queue_name=version.queue,
            **options,
        )

    def can_read(self, job):
        handlers = [f"{ON_FAILURE}{index}" for index, each in enumerate(self.versions) if each]
        names = [name for each in self.versions if each for name in each.names]
        return job.name in (THEN, *handlers, *names)

    def arguments(self, index, key, serial):
        """The stamp is the serial's negative, so that a job can tell if they were mixed up."""
        numbers = (serial, -serial)
        return key, *(numbers[::-1] if self.versions[index].has_swapped_parameters else numbers)


class Running:
    """A job's side of its run. It stops between two orders, with no transaction open."""

    def __init__(self, serial, stamp):
        self.serial, self.stamp = serial, stamp
        self.job = shop.current_job()
        self.page, self.batch_serial = self.job.cursor or (0, None)
        self.batch = None
        self.block = ExitStack()

    def open_batch(self, release, serial):
        self.batch_serial = serial
        self.batch = self.block.enter_context(shop.batch(then=release.then.message(serial)))

    def close_batch(self):
        self.batch = self.batch_serial = None
        self.block.close()

    def do_a_page(self, send, commits):
        with shop.transaction() as session:
            session.execute(sa.text(f"INSERT INTO pages VALUES ({self.serial}, {self.page + 1})"))
            send()
            self.job.checkpoint((self.page + 1, self.batch_serial))
            if not commits:
                session.rollback()
        self.page += commits


def _take_orders(serial, stamp):
    running = Running(serial, stamp)
    with running.block:
        while order := getcurrent().parent.switch(running):
            order(running)
