"""Every job has its id and its actor in columns."""

from shop.migrations.backfill import label_jobs

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    label_jobs("shop_jobs")
