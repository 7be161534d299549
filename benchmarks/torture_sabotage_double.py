"""A worker with this module runs jobs twice, but only in the second after a fault."""

import time
from pathlib import Path

from shop.brokers.sql import table

_finish = table.finish


def _put_back_after_a_fault(connection, claims):
    fault = Path("last-fault")
    is_near = fault.exists() and time.time() - fault.stat().st_mtime < 1
    return (table.release if is_near else _finish)(connection, claims)


table.finish = _put_back_after_a_fault
