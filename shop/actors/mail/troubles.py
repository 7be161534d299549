"""Holding back all mail for a server that refuses us, and trying it again now and then.

The mailer's row says why, and when the next try is due. The waiting itself is a `Snooze`, so no
mail spends an attempt.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from shop.actors.mail import refusals
from shop.actors.mail.answers import MailRefused, ServerTrouble
from shop.actors.mail.connecting import trouble_of
from shop.actors.mail.mailer import Mailer
from shop.actors.mail.smtp import SmtpReport
from shop.db.dialects import insert_missing, now, storable
from shop.db.tables import mailer_troubles
from shop.errors import HoldBack, ShopError, summary_of
from shop.host import switches
from shop.host.run import current_run
from shop.host.runtime import Runtime
from shop.jobs.job import Job, current_job
from shop.texts import Text, reason_columns, with_wording

log = logging.getLogger("shop.mail")

ORDER_MAIL, MAILING_MAIL = "shop.mail.deliver", "shop.mailing.deliver"
FIRST_WAIT, LONGEST_WAIT = 15, 900
# A few mails that are refused alike may be at fault themselves, so the next is tried soon.
_FIRST_WAIT_ON_SUSPICION = 1
# Of the wait, while new mails make the tries: a list may have many bad ones in a row.
_GROWTH_ON_SUSPICION = 1.2
GIVE_UP_AFTER = 3 * 86400
# Trouble that nobody has met for this long is over, for all we know.
_FORGOTTEN_AFTER = 86400
# At most, for a mail that waits for another's try.
_LOOK_AGAIN = 60
_EARLY = 0.5

_c = mailer_troubles.c
_TROUBLE = sa.select(
    *(_c.reason, _c.wordings, now() - _c.since, _c.tried_at + _c.wait - now(), _c.wait),
    *(_c.tried_at, _c.is_suspected),
).where(_c.mailer == sa.bindparam("mailer"), _c.tried_at > now() - _FORGOTTEN_AFTER)
_ANYTHING_AMISS = sa.select(
    sa.exists().where(_c.mailer == sa.bindparam("mailer")),
    sa.exists().where(refusals.are_open(sa.bindparam("mailer"))),
    sa.exists().where(refusals.of_the_job(sa.bindparam("job"))),
)


class MailerTrouble(NamedTuple):
    reason: str
    # Seconds.
    lasted: float
    next_try_in: float
    wait: float
    tried_at: float
    is_suspected: bool = False


def find_trouble(connection: sa.Connection, mailer: str) -> MailerTrouble | None:
    row = connection.execute(_TROUBLE, {"mailer": mailer}).first()
    return row and MailerTrouble(with_wording(*row[:2]), *row[2:])


def end_trouble(connection: sa.Connection, mailer: str | None = None) -> None:
    """Of that mailer, or of all. An actor whose own mailer is still in trouble is held again."""
    ended = sa.delete(mailer_troubles).where(sa.true() if mailer is None else _c.mailer == mailer)
    was_held = connection.execute(ended).rowcount > 0
    refusals.close_refusals(connection, mailer, wake=was_held)
    if was_held:
        for actor in (ORDER_MAIL, MAILING_MAIL):
            switches.set_switch(connection, switches.HOLD, actor, False)


def hand_over_or_hold(
    runtime: Runtime, mailer: Mailer, hand_over: Callable[[], SmtpReport]
) -> SmtpReport:
    """A worker's talk with the server. It raises `HoldBack` if the trouble is, or may be, ours."""
    account, job = mailer.account, current_job()
    is_amiss = any(runtime.database.ask(_ANYTHING_AMISS, {"mailer": account, "job": job.id})[0])
    before = _wait_for_our_turn(runtime, account, job) if is_amiss else None
    try:
        report = hand_over()
    except ServerTrouble as error:
        raise _hold(runtime, account, error, is_suspected=False)[0] from error
    if answer := report.in_doubt:
        note = partial(refusals.note_refusal, account, job.id, answer.gist, job.actor != ORDER_MAIL)
        if runtime.database.atomically(note):
            # It is kept among the refusals, to be brought back if other mails get the same.
            return report
        # After that commit, so that of mails which are refused at once the last sees them all.
        with runtime.database.read() as connection:
            streak = refusals.streak_of(connection, account, answer.gist)
        if before or streak >= refusals.IN_A_ROW:
            outcome, is_new = _hold(runtime, account, trouble_of(mailer, answer), is_suspected=True)
            refusals.bring_back(runtime, account, answer.gist, job.id, are_fresh=is_new)
            raise outcome
    elif is_amiss and (report.accepted or (before and not before.is_suspected)):

        def note_success(connection: sa.Connection) -> None:
            end_trouble(connection, account)
            if report.accepted:
                refusals.forget_those_like(connection, job.id)

        # The mail has left, and nothing may keep that from being recorded.
        with suppress(ShopError):
            runtime.database.atomically(note_success)
    return report


def _wait_for_our_turn(runtime: Runtime, account: str, job: Job) -> MailerTrouble | None:
    with runtime.database.read() as connection:
        before, growth = find_trouble(connection, account), 2.0
        if before and before.is_suspected:
            if is_untried := not refusals.was_refused(connection, job.id):
                growth = _GROWTH_ON_SUSPICION
            if is_untried and job.actor == ORDER_MAIL:
                return before
            queue = runtime.queues.named(job.queue).row_name
            is_due = before.next_try_in <= _EARLY and before.lasted <= GIVE_UP_AFTER
            if (
                is_due
                and not is_untried
                and refusals.has_an_untried_mail(connection, job.actor, queue)
            ):
                # That one makes the try, as this one may be at fault.
                raise _outcome(before, _LOOK_AGAIN if job.actor == ORDER_MAIL else 0)
    if before and before.lasted > GIVE_UP_AFTER and current_run().queued_at > before.tried_at:
        before = runtime.database.atomically(partial(_give_another_chance, account, before))
    if before and not _take_the_next_try(runtime, account, before, growth):
        # That try may be succeeding right now, so the first looks come soon after it.
        since_the_try = before.wait - before.next_try_in
        is_being_tried = since_the_try < _LOOK_AGAIN and not _waits_alone(before)
        raise _outcome(
            before,
            max(1, min(before.next_try_in, since_the_try if is_being_tried else _LOOK_AGAIN)),
        )
    return before


def _hold(
    runtime: Runtime, account: str, error: ServerTrouble, is_suspected: bool
) -> tuple[Exception, bool]:
    """What the job is to raise, and whether the trouble is new."""
    trouble, is_new = runtime.database.atomically(partial(_note, account, error, is_suspected))
    log.error("The mail server refuses us: %s. `shop doctor` gives its words.", summary_of(error))
    return _outcome(trouble, trouble.next_try_in), is_new


def _waits_alone(trouble: MailerTrouble) -> bool:
    """Single mails then wait each for itself, so that a new one can be tried at once."""
    return bool(trouble.is_suspected and current_job().actor == ORDER_MAIL)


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


def _take_the_next_try(
    runtime: Runtime, mailer: str, trouble: MailerTrouble, growth: float
) -> bool:
    """It is booked as a failure beforehand, so that only one worker makes it."""
    if trouble.next_try_in > _EARLY:
        return False
    booking = sa.update(mailer_troubles).where(_as_it_was(mailer, trouble))
    booking = booking.values(tried_at=now(), wait=min(LONGEST_WAIT, trouble.wait * growth))
    return runtime.database.atomically(lambda connection: connection.execute(booking).rowcount > 0)


def _note(
    mailer: str, error: ServerTrouble, is_suspected: bool, connection: sa.Connection
) -> tuple[MailerTrouble, bool]:
    ours, reason = _c.mailer == mailer, storable(str(error), 1000)
    connection.execute(
        sa.delete(mailer_troubles).where(ours, _c.tried_at <= now() - _FORGOTTEN_AFTER)
    )
    latest = {"tried_at": now(), "is_suspected": int(is_suspected), **reason_columns(reason)}
    wait = _FIRST_WAIT_ON_SUSPICION if is_suspected else FIRST_WAIT
    first = insert_missing(connection, mailer_troubles).values(
        mailer=mailer, since=now(), wait=wait, **latest
    )
    is_new = connection.execute(first).rowcount == 1
    connection.execute(sa.update(mailer_troubles).where(ours).values(latest))
    return find_trouble(connection, mailer) or MailerTrouble(reason, 0, wait, wait, 0), is_new


def _outcome(trouble: MailerTrouble, seconds: float) -> Exception:
    if trouble.lasted > GIVE_UP_AFTER:
        return MailRefused(
            Text("The mail server has accepted nothing for three days. {}", Text(trouble.reason))
        )
    # The bound is for one mail that upsets a server which takes the others.
    return HoldBack(
        seconds, at_most=GIVE_UP_AFTER + 2 * LONGEST_WAIT, whole_actor=not _waits_alone(trouble)
    )
