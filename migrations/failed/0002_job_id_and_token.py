"""A failed job's own id, and a token for the lease of a replay that runs at once.

Both stay empty in the rows that an older release writes. The id is then read from the body.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("shop_failed_jobs", sa.Column("job_id", sa.String(36)))
    op.add_column("shop_failed_jobs", sa.Column("token", sa.BigInteger))
    op.create_index("shop_failed_jobs_job_id", "shop_failed_jobs", ["job_id"])
