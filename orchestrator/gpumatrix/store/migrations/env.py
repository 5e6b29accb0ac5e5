"""Runs migrations inside the transaction of the store that is being opened."""

from alembic import context

from gpumatrix.store.tables import metadata
from gpumatrix.store.versions import version_table

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=version_table.name,
    render_as_batch=True,
)
context.run_migrations()
