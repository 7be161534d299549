"""A worker with this module acknowledges each job before it runs, and so may lose it."""

from shop.brokers.sql import table

_claim = table.claim_due


def _claim_and_delete(connection, *arguments, **options):
    claims = _claim(connection, *arguments, **options)
    table.finish(connection, claims)
    return claims


table.claim_due = _claim_and_delete
table.claim_in_one_trip = lambda *_: []
