"""Alembic runs this inside the transaction, and under the lock, that `database` holds."""

from alembic import context

from orchestrator.history.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
