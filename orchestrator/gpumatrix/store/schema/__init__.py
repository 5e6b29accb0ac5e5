"""The tables by subject. Import them from ``gpumatrix.store.tables``."""
