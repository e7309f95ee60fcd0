"""The first tables."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _columns(kind: Any, names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, **{"nullable": False, **options}) for name in names.split()]


def upgrade() -> None:
    """Alembic calls this once, on an empty database."""
    op.create_table(
        "series",
        *_columns(sa.Text, "id", primary_key=True),
        *_columns(sa.Text, "fingerprint case cluster"),
        *_columns(sa.Integer, "concurrency"),
        *_columns(sa.Boolean, "simulated"),
    )
    op.create_table(
        "records",
        *_columns(sa.Integer, "id", primary_key=True),
        *_columns(sa.Text, "key", unique=True),
        *_columns(sa.Text, "series run_id stage target_branch"),
        *_columns(sa.Double, "time"),
        *_columns(sa.Boolean, "valid"),
        *_columns(sa.Text, "feeds pull_request commit tree image artifact folder", nullable=True),
        *_columns(sa.Text, "bisect_arguments", nullable=True),
        *_columns(sa.JSON, "gated metrics"),
        *_columns(sa.Text, "exported"),
    )
    op.create_index("records_by_series", "records", ["series", "feeds", "time"])
    op.create_index("records_by_stage", "records", ["series", "stage"])
    op.create_index("records_by_run", "records", ["run_id", "stage"])
    op.create_table(
        "attempts",
        *_columns(sa.Text, "run_id stage", primary_key=True),
        *_columns(sa.Integer, "number", primary_key=True),
        *_columns(sa.Double, "time gpu_hours"),
        *_columns(sa.Text, "outcome cluster"),
        *_columns(sa.Boolean, "simulated"),
        *_columns(
            sa.Text, "code blame signature message branch pull_request commit image nodes", nullable=True
        ),
    )
    op.create_table(
        "acceptances",
        *_columns(sa.Integer, "id", primary_key=True),
        *_columns(sa.Text, "series branch metric reason author"),
        *_columns(sa.Double, "after time"),
    )
    op.create_table(
        "checkpoints",
        *_columns(sa.Text, "series branch rule", primary_key=True),
        *_columns(sa.Double, "time"),
        *_columns(sa.JSON, "baseline"),
    )
