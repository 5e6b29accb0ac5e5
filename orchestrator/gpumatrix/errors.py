"""Errors that are meant for the user: a place, a cause and, where there is one, a hint."""


class GpumatrixError(Exception):
    """Something stopped gpumatrix from doing all that it was asked to do."""

    exit_code = 3

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class UsageError(GpumatrixError):
    """Wrong usage or configuration; nothing ran."""

    exit_code = 2


class StoreError(GpumatrixError):
    """The store cannot be read or written."""


class PoolError(GpumatrixError):
    """Ray cannot be started, reached or used."""
