"""What a fork server imports for a process that loads its own copy of `shop`."""

import gc
from importlib import import_module

for name in (
    *(f"sqlalchemy.dialects.{each}" for each in ("sqlite", "postgresql", "mysql")),
    *("sqlalchemy.orm", "psycopg", "pymysql", "alembic.command"),
    *("dramatiq", "redis", "pika", "flask", "marshmallow", "psutil", "chardet", "pytest"),
):
    import_module(name)

# Otherwise each process's first collection would walk, and so copy, all of that.
gc.freeze()
