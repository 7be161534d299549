"""A waiting job's description, so that the database can search it."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("shop_jobs", sa.Column("description", sa.Text))
