"""Alembic's entry point. swanpath.storage.migrate opens the connection and holds the lock."""

from alembic import context

from swanpath.storage.tables import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()
