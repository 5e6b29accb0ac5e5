"""Runs migrations inside the transaction of the store that is being opened."""

from alembic import context

from gpumatrix.store.series_queries import judge_all_again
from gpumatrix.store.tables import metadata
from gpumatrix.store.versions import REVISIONS, version_table

connection = context.config.attributes["connection"]
context.configure(
    connection=connection,
    target_metadata=metadata,
    version_table=version_table.name,
    render_as_batch=True,
)
context.run_migrations()
# Today's code can only read today's schema, so this is no part of any one migration.
if context.get_context().get_current_revision() == REVISIONS[-1]:
    judge_all_again(connection)
