"""`shop_actor_minutes` takes over from `shop_actors` and `shop_activity`.

Those two stay, as the workers of 0.2.0 write to them while a deployment migrates.
"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

COLUMNS = {"longest_run": sa.Double, "failures_in_a_row": sa.BigInteger, "retry_due_at": sa.Double}


def upgrade() -> None:
    for name, kind in COLUMNS.items():
        op.add_column(
            "shop_actor_minutes", sa.Column(name, kind, nullable=False, server_default="0")
        )
        op.execute(
            f"UPDATE shop_actor_minutes SET {name} = coalesce("
            f"(SELECT {name} FROM shop_actors WHERE name = actor), 0) WHERE minute = 0"
        )
    # 0.1.0 counted by the hour, and not by the actor.
    op.execute(
        "INSERT INTO shop_actor_minutes (minute, actor, done, failed) "
        "SELECT hour * 60, 'unknown', done, failed FROM shop_activity WHERE NOT EXISTS "
        "(SELECT 1 FROM shop_actor_minutes WHERE minute BETWEEN hour * 60 AND hour * 60 + 59)"
    )
