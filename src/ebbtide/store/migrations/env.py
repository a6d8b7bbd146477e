"""Alembic runs this file, on the connection that `store.migrate` hands it."""

from alembic import context

from ebbtide.store.migrate import VERSION_TABLE

connection = context.config.attributes["connection"]
context.configure(connection=connection, version_table=VERSION_TABLE, render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()
