"""Why a job has failed: what is kept of an exception, and what an administrator may see."""

import traceback
from collections.abc import Callable

from shop.brokers.claims import MAX_CRASHES, MAX_CUTS
from shop.db.dialects import storable
from shop.errors import UserFacingError, chain_of, summary_of
from shop.texts import Text

GENERIC_REASON = "The job failed unexpectedly. The details are on the server."
KILLED_REASON = Text(
    "The job killed its worker: a worker died {} times while holding it, the last "
    "time with nothing else running. It may need too much memory, or crash the "
    "process.",
    MAX_CRASHES,
)
CUT_REASON = Text(
    "The job was cut short {} times, as its worker had to stop within "
    "--stop-timeout. Raise that timeout, or split the job.",
    MAX_CUTS,
)
UNREADABLE_PREFIX = "Unreadable job: "
REASON_LENGTH = 2000
EXCEPTION_BYTES = 64_000


def _or_nothing(make_text: Callable[[], str]) -> str:
    """Other people's `__str__` must not keep a job out of the failed table."""
    try:
        return make_text()
    except BaseException:
        return ""


def shown_reason(error: BaseException) -> str:
    for link in chain_of(error):
        if isinstance(link, UserFacingError) and (text := _or_nothing(link.__str__)).strip():
            return storable(text if isinstance(text, Text) else text.strip(), REASON_LENGTH)
    return GENERIC_REASON


def unreadable_reason(error: BaseException) -> str:
    return Text("Unreadable job: {}", Text(str(error)))


def full_exception(error: BaseException) -> str:
    parts = _or_nothing(lambda: "".join(part[:8000] for part in traceback.format_exception(error)))
    # A long chain loses its start, since the end is where the job stopped.
    return storable(parts[-EXCEPTION_BYTES:], EXCEPTION_BYTES) or summary_of(error)
