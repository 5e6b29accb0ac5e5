"""Tells a plain eager call, which can skip PyTorch's dispatcher, from every other.

The way through a custom op costs the host more than all the rest of a call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch._C._dynamo.guards import TensorGuards

_ORDINARY_KEYS = DispatchKeySet(DispatchKey.BackendSelect).add(DispatchKey.ADInplaceOrView)
# Dispatch modes, functorch's transforms and tracers each add a key of their own to the thread's.
_OTHER_KEYS = ~_ORDINARY_KEYS.raw_repr()
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def is_traced() -> bool:
    """Whether something follows the calls that has no dispatch key to show for it."""
    return bool(
        torch.compiler.is_dynamo_compiling()
        or get_eval_frame_callback()  # Dynamo has given up on this frame, but not on those below
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._autograd._profiler_enabled()  # a trace shows the op by its name
    )


def is_plain(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether the dispatcher would do nothing with these but call the op's function."""
    if is_traced() or torch._C._dispatch_tls_local_include_set().raw_repr() & _OTHER_KEYS:
        return False
    for x in tensors:
        if type(x) not in PLAIN_TYPES or x.is_meta or x.is_neg():
            return False
        if x.requires_grad and torch.is_grad_enabled():
            return False
    return True


def alike(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """A check, in C++, that other tensors are like these. It keeps none of them.

    It compares type, dtype, device, sizes, strides and ``requires_grad``, and the dispatch keys
    together with those of the thread. It does not compare alignment.
    """
    return TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
