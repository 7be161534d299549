"""What the fork server does once, so that no worker has to."""

import gc
from importlib import import_module

for name in (
    *("shop.cli", "shop.worker.consume", "shop.worker.process.logs", "shop.catalog"),
    *(
        "shop.mail",
        "shop.actors.notify",
        "shop.steps",
        "shop.extension",
        "shop.admin.mounting",
        *("shop.cli.worker", "shop.cli.transfers", "shop.cli.admin", "tests.support.ledger"),
    ),
    *("shop.brokers.redis", "shop.brokers.rabbitmq", "shop.schedule.triggers"),
    *(f"sqlalchemy.dialects.{each}" for each in ("sqlite", "postgresql", "mysql")),
    *("sqlalchemy.orm", "psycopg", "pymysql", "pytest", "alembic.command"),
):
    import_module(name)

# Otherwise each worker's first collection would walk, and so copy, all of that.
gc.freeze()
