"""A module of the torture's workers alone. It notes the evidence that the audit asks for."""

import sqlalchemy as sa

from benchmarks.torture_jobs import key_in, this_thread
from shop.brokers import rabbitmq, redis
from shop.brokers.sql import table
from shop.db.tables import jobs
from shop.jobs.outcomes import RELEASED
from shop.middleware.chain import Chain
from shop.worker import settling, unsettled
from tests.support.forked import fork_trials_too
from tests.support.jobs import note

_attempt, _settle, _recover = Chain.attempt, settling.settle, table.recover


def _attempt_under_its_claim(chain, delivery):
    claim = delivery.claim
    this_thread.claim = {"token": claim.token, "replay": claim.origin if claim.is_replay else None}
    return _attempt(chain, delivery)


def _note_claims(event, claims, **more):
    keyed = [(key_in(claim.body), claim.token) for claim in claims]
    if keyed := [each for each in keyed if each[0] is not None]:
        note(event, keyed, **more)


def _settle_and_note(runtime, database, deliveries):
    """A claim that turns out to be lost leaves with the outcome RELEASED."""
    before = {each: each.outcome for each in deliveries}
    later = _settle(runtime, database, deliveries)
    tried = [each for each in deliveries if each.called_at and each not in later]
    ours = [each for each in tried if each.outcome is before[each] and not each.is_tried_apart]
    _note_claims("settled", [each.claim for each in ours if each.outcome is not RELEASED])
    return later


def _recover_and_note(connection, row_name, terms):
    _recover(connection, row_name, terms)
    lapsed = sa.select(jobs.c.body, jobs.c.token).filter_by(queue=row_name, state=table.LAPSED)
    if keyed := [(key_in(bytes(body)), token) for body, token in connection.execute(lapsed)]:
        note("lapsed", keyed)


def _watch(subscription):
    take, acknowledge = subscription.take, subscription.acknowledge

    def take_and_note(self, limit):
        claims = take(self, limit)
        _note_claims("delivered again", [claim for claim in claims if claim.crashes])
        return claims

    def acknowledge_and_note(self, claims):
        acknowledge(self, claims)
        # The others have only moved to the table.
        ended = [claim for claim in claims if not (claim.row_id or claim.crashes)]
        _note_claims("acknowledged", ended)

    subscription.take, subscription.acknowledge = take_and_note, acknowledge_and_note


Chain.attempt = _attempt_under_its_claim
unsettled.settle = _settle_and_note
table.recover = _recover_and_note
_watch(redis.RedisSubscription)
_watch(rabbitmq.RabbitSubscription)
fork_trials_too()
