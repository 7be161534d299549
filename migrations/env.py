"""Alembic's entry point. `shop migrate` brings the connection, and commits it."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table=context.config.attributes["table"],
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
