"""Let runs that share an id keep their attempts, and drop the checkpoints, which were only a cache."""

from __future__ import annotations

from alembic import op

revision = "2"
down_revision = "1"

_KEY = "attempts_pkey"  # PostgreSQL's name for it


def upgrade() -> None:
    """Alembic calls this once, on tables of revision 1."""
    op.drop_table("checkpoints")
    # SQLite cannot alter a key, so there a batch copies the table. Its key has no name until it is given one.
    with op.batch_alter_table("attempts", naming_convention={"pk": _KEY}) as attempts:
        attempts.drop_constraint(_KEY, type_="primary")
        attempts.create_primary_key(_KEY, ["run_id", "stage", "cluster", "time", "number"])
