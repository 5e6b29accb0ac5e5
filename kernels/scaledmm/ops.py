"""Registers the ops that have no gradient.

``torch.library.custom_op`` would do, but its Python layers cost the host more than the whole of
the rest of a call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("scaledmm", "FRAGMENT")  # type: ignore[no-untyped-call, unused-ignore]


def register(schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> None:
    tags = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
    name = f"scaledmm::{schema.partition('(')[0]}"
    torch.library.define(name, schema[schema.index("(") :], lib=_library, tags=tags)
    torch.library.impl(name, "default", real, lib=_library)
    torch.library.register_fake(name, fake, lib=_library)


def refusing_gradients(out: torch.Tensor) -> torch.Tensor:
    """Left alone, a backward pass would warn and go on without this op's gradients."""
    return _NoGradient.apply(out) if out.requires_grad else out  # type: ignore[no-untyped-call, no-any-return, unused-ignore]


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out: torch.Tensor) -> torch.Tensor:
        return out.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> None:
        raise RuntimeError(
            "scaled products have no gradient\nhint: add a trainable bias outside the product, "
            "or train with scaledmm.fp8_grouped_mm"
        )
