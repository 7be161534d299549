"""The exceptions that jobs raise, those that we raise, and how a log may speak of either."""

import difflib
import math
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from datetime import timedelta
from operator import attrgetter
from typing import Self

from sqlalchemy.exc import InterfaceError, OperationalError

from shop.texts import Text, joined

# Where libraries keep an error's code.
_CODES = (
    *("smtp_code", "sqlstate", "sqlite_errorcode", "errno"),
    *("status_code", "response.status_code", "response.status", "status", "code"),
)


class UnrecoverableError(Exception):
    """Trying again cannot help: the job goes to the failed jobs at once."""


class UserFacingError(Exception):
    """Its text was written for the administrator, and may be shown."""


class RetryLater(Exception):
    """The next attempt comes after that many seconds. This one still counts."""

    def __init__(self, seconds: float) -> None:
        self.seconds = _finite_seconds(seconds, "RetryLater")
        super().__init__(self.seconds)


class Snooze(Exception):
    """The job comes back after that many seconds, and has spent no attempt.

    With `whole_actor`, the actor's other jobs wait too, until one of them gets through. With
    `whole_key`, those do that have the same `per` value.
    """

    def __init__(
        self, seconds: float | timedelta, whole_actor: bool = False, whole_key: bool = False
    ) -> None:
        self.seconds = _finite_seconds(seconds, "Snooze")
        self.whole_actor = whole_actor
        self.whole_key = whole_key
        super().__init__(self.seconds, whole_actor, whole_key)


class HoldBack(Snooze):
    """If it holds back the actor, the job gets no delay, and so goes on once that is lifted."""

    def __init__(self, seconds: float, at_most: float, whole_actor: bool) -> None:
        super().__init__(seconds, whole_actor)
        # For how long one job may go on raising it.
        self.at_most = at_most


def _finite_seconds(given: float | timedelta, name: str) -> float:
    seconds = given.total_seconds() if isinstance(given, timedelta) else float(given)
    if not math.isfinite(seconds):
        raise ValueError(f"{name} needs a finite number of seconds.")
    return max(0.0, seconds)


class Interrupted(BaseException):
    """Raised inside a job that must not go on. A broad `except` does not swallow it."""


class CutShort(Interrupted):
    """Its worker can wait no longer."""


class HandedBack(Interrupted):
    """Its worker is stopping, and another will go on from the checkpoint."""


class Cancelled(Interrupted):
    """Someone has cancelled it."""


class LostJob(Interrupted):
    """Another worker has it."""


class ShopError(Exception):
    """A refusal or a fault whose text names the cause and the remedy."""


class ConfigurationError(ShopError):
    """A setting or a declaration is wrong."""


class SchemaError(ShopError):
    """The database needs `shop migrate`."""


class Unavailable(ShopError):
    """The database or the broker cannot be used right now."""


class DatabaseDown(Unavailable):
    """The database is out of reach or takes no write, whatever is asked of it."""


class Locked(DatabaseDown):
    """Another transaction has kept SQLite's one write lock."""


class InvalidJob(ShopError, TypeError, ValueError):
    """`send` refuses the job, and has stored nothing of it."""


class Unreadable(ShopError):
    """What a queue delivered cannot be run. The text never quotes an argument."""


class Refused(ShopError, UserFacingError, UnrecoverableError):
    """A person's file, form or mail cannot be used as it is."""

    # For a form to mark.
    field: str | None = None

    def about(self, field: str) -> Self:
        self.field = self.field or field
        return self


class WrongName(ConfigurationError, Refused):
    """A command or a form names a queue, a task, a module or a kind that does not exist."""


def missing_extra(what: str, extra: str) -> ConfigurationError:
    return ConfigurationError(
        f'{what} needs the "{extra}" extra, shop-jobs[{extra}]. From a clone of shop-jobs, run: '
        f'pip install ".[{extra}]"'
    )


def unknown_name(noun: str, name: str, known: Iterable[str]) -> str:
    names = list(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    return joined(
        [
            Text('No {} is named "{}".', noun, name),
            *(Text('Did you mean "{}"?', each) for each in nearest),
            Text("The {}s are: {}.", noun, ", ".join(names))
            if names
            else Text("There is no {} yet.", noun),
        ]
    )


def chain_of(error: BaseException) -> Iterator[BaseException]:
    """The error, its causes and the members of its groups, outermost first."""
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        link = pending.pop()
        if link is None or id(link) in seen:
            continue
        seen.add(id(link))
        yield link
        pending += [link.__context__, link.__cause__]
        if isinstance(link, BaseExceptionGroup):
            pending += reversed(link.exceptions)


def summary_of(error: BaseException) -> str:
    """Class, code and file:line: all that a log may say, since the text can quote a customer."""
    code = next((code for link in chain_of(error) if (code := _code_of(link))), None)
    places = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")
    own = [place for place in places if not place.startswith(libraries)]
    name = type(error).__name__ + (f" (code {code})" if code else "")
    return f"{name} at {(own or places)[-1]}" if places else name


def outage_text(error: BaseException) -> str | None:
    """The text of an error that speaks of a server, and never of a job's data."""
    if isinstance(error, Unavailable):
        return str(error)
    if isinstance(error, OperationalError | InterfaceError):
        return str(error.orig).partition("\n")[0]
    return None


def _code_of(error: BaseException) -> str | None:
    for attribute in _CODES:
        try:
            code = attrgetter(attribute)(error)
        except Exception:
            continue
        # Anything longer than a status code could be somebody's number.
        if isinstance(code, int) and 0 < code < 10_000:
            return str(int(code))
        if attribute == "sqlstate" and isinstance(code, str) and len(code) == 5:
            return code
    return None
