"""Alembic migrations; ``gpumatrix.store.versions`` runs them."""
