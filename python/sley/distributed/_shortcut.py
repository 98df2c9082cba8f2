"""Takes a blocking all_reduce past PyTorch's dispatcher, which costs ten times what Sley does.

Only a plain CPU tensor on a Sley group goes this way, and only while nothing would have watched it
in the dispatcher: no profiler, tracing mode, hook or debugging check.
"""

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _len_torch_dispatch_stack
from torch._C._autograd import _profiler_enabled

from sley.distributed._eager import eager
from sley.distributed._operations import Operations

_RECORDER_VARIABLES = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"

# False for a group that takes no shortcut.
_backends: weakref.WeakKeyDictionary[dist.ProcessGroup, Any] = weakref.WeakKeyDictionary()


def _wants(*variables: str) -> bool:
    return any(os.environ.get(name, "0") != "0" for name in variables)


def _look_up(group: dist.ProcessGroup) -> Any:
    cpu = torch.device("cpu")
    backend = group._get_backend(cpu) if cpu in group._device_types else None
    direct = isinstance(backend, Operations) and not _wants(
        "TORCH_DIST_NAN_CHECK", *_RECORDER_VARIABLES
    )
    _backends[group] = direct and backend
    return _backends[group]


def _with_shortcut(allreduce: Callable[..., Any]) -> Callable[..., Any]:
    @eager
    @functools.wraps(allreduce)
    def call(group: dist.ProcessGroup, *arguments: Any, **keywords: Any) -> Any:
        backend = _backends.get(group)
        if backend is None:
            backend = _look_up(group)
        if (
            backend
            and len(arguments) == 2
            and type(arguments[0]) is list
            and type(arguments[1]) is dist.AllreduceOptions
            and not (_len_torch_dispatch_stack() or _profiler_enabled())
            and backend.allreduce_if_plain(*arguments)
        ):
            return None
        return allreduce(group, *arguments, **keywords)

    return call


def _closing_shortcut(register_hook: Callable[..., Any]) -> Callable[..., Any]:
    @eager
    @functools.wraps(register_hook)
    def call(group: dist.ProcessGroup, *arguments: Any, **keywords: Any) -> Any:
        _backends[group] = False
        return register_hook(group, *arguments, **keywords)

    return call


@functools.cache
def install() -> None:
    group = dist.ProcessGroup
    group.allreduce = _with_shortcut(group.allreduce)  # type: ignore[method-assign]
    for name in "register_pre_hook", "register_post_hook":
        setattr(group, name, _closing_shortcut(getattr(group, name)))
    # PyTorch's flight recorder costs as much again. Sley keeps its own record.
    unrecorded: set[str] = getattr(dist.distributed_c10d, "_FR_SELF_RECORDING_BACKENDS", set())
    if not _wants(*_RECORDER_VARIABLES):
        unrecorded.add("sley")
