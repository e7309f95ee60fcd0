"""Let a record keep its commit's order, what a pull request was held against, and its settings."""

from __future__ import annotations

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    """Alembic calls this once, on tables of revision 2. No row is rewritten, so it is quick at any size."""
    op.add_column("records", sa.Column("commit_order", sa.BigInteger))
    op.add_column("records", sa.Column("image_id", sa.Text))
    op.add_column("records", sa.Column("base_job", sa.Boolean))
    op.add_column("records", sa.Column("merge_base", sa.Text))
    op.add_column("records", sa.Column("pairs", sa.JSON))
    op.add_column("records", sa.Column("settings", sa.JSON))
