"""Let a record keep the driver, VBIOS and power limit of its GPUs."""

from __future__ import annotations

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    """Alembic calls this once, on tables of revision 3. No row is rewritten, so it is quick at any size."""
    op.add_column("records", sa.Column("hardware", sa.JSON))
