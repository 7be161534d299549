"""A module that turns off the fast path which BENCH_WITHOUT names, to show what that buys."""

import os

from shop.brokers.sql import postgresql
from shop.db.autocommit import AutocommitConnections
from shop.host import flask_context
from shop.records import checkpoints
from shop.worker.pace import Pace

FAST_PATHS = {
    "autocommit": (AutocommitConnections, "run", lambda *_: None),
    "claim_in_one_trip": (postgresql, "claim_in_one_trip", lambda *_: []),
    "finish_in_one_trip": (postgresql, "finish_in_one_trip", lambda *_: set()),
    "try_to_save": (checkpoints, "try_to_save", lambda *_: False),
    "lazy_context": (flask_context, "IS_TESTED_FLASK", False),
    "is_flooded": (Pace, "is_flooded", lambda *_: False),
}

if name := os.getenv("BENCH_WITHOUT"):
    setattr(*FAST_PATHS[name])
