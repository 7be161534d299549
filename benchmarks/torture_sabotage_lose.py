"""A worker with this module acknowledges each job before it runs, and so may lose it."""

from shop.brokers.sql import claiming, postgresql, table

_claim = claiming.claim_due


def _claim_and_delete(connection, *arguments, **options):
    claims = _claim(connection, *arguments, **options)
    table.finish(connection, claims)
    return claims


claiming.claim_due = _claim_and_delete
postgresql.claim_in_one_trip = lambda *_: []
