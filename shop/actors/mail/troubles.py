"""Holding back all mail for a server that refuses us, and trying it again now and then.

The mailer's row says why, and when the next try is due. The waiting itself is the hold that
`Snooze` puts on an actor, so no mail spends an attempt, and none is touched meanwhile.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from shop.actors.mail.answers import MailRefused, ServerTrouble
from shop.db.dialects import insert_missing, now, storable
from shop.db.tables import mailer_troubles
from shop.errors import HoldBack, ShopError, summary_of
from shop.host import switches
from shop.host.run import current_run
from shop.host.runtime import Runtime
from shop.texts import Text, reason_columns, with_wording

log = logging.getLogger("shop.mail")

ORDER_MAIL, MAILING_MAIL = "shop.mail.deliver", "shop.mailing.deliver"
FIRST_WAIT, LONGEST_WAIT = 15, 900
GIVE_UP_AFTER = 3 * 86400
# Trouble that nobody has met for this long is over, for all we know.
_FORGOTTEN_AFTER = 86400
# At most, for a mail that waits for another's try.
_LOOK_AGAIN = 60

_c = mailer_troubles.c
_TROUBLE = sa.select(
    _c.reason, _c.wordings, now() - _c.since, _c.tried_at + _c.wait - now(), _c.wait, _c.tried_at
).where(_c.mailer == sa.bindparam("mailer"), _c.tried_at > now() - _FORGOTTEN_AFTER)


class MailerTrouble(NamedTuple):
    reason: str
    # Seconds.
    lasted: float
    next_try_in: float
    wait: float
    tried_at: float


def find_trouble(connection: sa.Connection, mailer: str) -> MailerTrouble | None:
    row = connection.execute(_TROUBLE, {"mailer": mailer}).first()
    return row and MailerTrouble(with_wording(*row[:2]), *row[2:])


def end_trouble(connection: sa.Connection, mailer: str | None = None) -> None:
    """Of that mailer, or of all. An actor whose own mailer is still in trouble is held again."""
    ended = sa.delete(mailer_troubles).where(sa.true() if mailer is None else _c.mailer == mailer)
    if connection.execute(ended).rowcount:
        for actor in (ORDER_MAIL, MAILING_MAIL):
            switches.set_switch(connection, switches.HOLD, actor, False)


@contextmanager
def holding_back_in_trouble(runtime: Runtime, mailer: str) -> Iterator[None]:
    """Around a worker's talk with the server. It raises `HoldBack` in place of `ServerTrouble`."""
    with runtime.database.read() as connection:
        before = find_trouble(connection, mailer)
    if before and before.lasted > GIVE_UP_AFTER and current_run().queued_at > before.tried_at:
        before = runtime.database.atomically(partial(_give_another_chance, mailer, before))
    if before and not _take_the_next_try(runtime, mailer, before):
        # That try may be succeeding right now, so the first looks come soon after it.
        since_the_try = before.wait - before.next_try_in
        raise _outcome(before, max(1, min(before.next_try_in, since_the_try, _LOOK_AGAIN)))
    try:
        yield
    except ServerTrouble as error:
        trouble = runtime.database.atomically(partial(_note, mailer, error))
        log.error(
            "The mail server refuses us: %s. `shop doctor` gives its words.", summary_of(error)
        )
        raise _outcome(trouble, trouble.next_try_in) from error
    if before:
        # The mail has left, and nothing may keep that from being recorded.
        with suppress(ShopError):
            runtime.database.atomically(lambda connection: end_trouble(connection, mailer))


def _give_another_chance(
    mailer: str, trouble: MailerTrouble, connection: sa.Connection
) -> MailerTrouble | None:
    """Or a new mail, or a replay, would fail untried, though the cause may be gone."""
    chance = {
        "since": now() - GIVE_UP_AFTER + _LOOK_AGAIN,
        "tried_at": now() - FIRST_WAIT,
        "wait": FIRST_WAIT,
    }
    connection.execute(sa.update(mailer_troubles).where(_as_it_was(mailer, trouble)).values(chance))
    return find_trouble(connection, mailer)


def _as_it_was(mailer: str, trouble: MailerTrouble) -> Any:
    return (_c.mailer == mailer) & _c.tried_at.between(
        trouble.tried_at - 1e-4, trouble.tried_at + 1e-4
    )


def _take_the_next_try(runtime: Runtime, mailer: str, trouble: MailerTrouble) -> bool:
    """It is booked as a failure beforehand, so that only one worker makes it."""
    if trouble.next_try_in > 0.5:
        return False
    booking = sa.update(mailer_troubles).where(_as_it_was(mailer, trouble))
    booking = booking.values(tried_at=now(), wait=min(LONGEST_WAIT, trouble.wait * 2))
    return runtime.database.atomically(lambda connection: connection.execute(booking).rowcount > 0)


def _note(mailer: str, error: ServerTrouble, connection: sa.Connection) -> MailerTrouble:
    ours, reason = _c.mailer == mailer, storable(str(error), 1000)
    connection.execute(
        sa.delete(mailer_troubles).where(ours, _c.tried_at <= now() - _FORGOTTEN_AFTER)
    )
    why = reason_columns(reason)
    first = {
        "mailer": mailer,
        "since": now(),
        "tried_at": now(),
        "wait": FIRST_WAIT,
    }
    connection.execute(insert_missing(connection, mailer_troubles).values(first | why))
    connection.execute(sa.update(mailer_troubles).where(ours).values(tried_at=now(), **why))
    return find_trouble(connection, mailer) or MailerTrouble(reason, 0, FIRST_WAIT, FIRST_WAIT, 0)


def _outcome(trouble: MailerTrouble, seconds: float) -> Exception:
    if trouble.lasted > GIVE_UP_AFTER:
        return MailRefused(
            Text("The mail server has accepted nothing for three days. {}", Text(trouble.reason))
        )
    # The bound is for one mail that upsets a server which takes the others.
    return HoldBack(seconds, at_most=GIVE_UP_AFTER + 2 * LONGEST_WAIT)
