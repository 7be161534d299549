"""Every failed job has its id in a column."""

from shop.migrations.backfill import label_jobs

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    label_jobs("shop_failed_jobs")
