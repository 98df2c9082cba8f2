"""What PyTorch needs beyond a back end's own methods."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from sley.distributed import _work
from sley.distributed._eager import eager
from sley.distributed._operations import Operations

_ISSUERS = (
    *("allreduce", "allreduce_coalesced", "reduce", "broadcast", "gather", "scatter", "barrier"),
    *("allgather", "allgather_coalesced", "all_gather_single", "all_gather_single_coalesced"),
    *("reduce_scatter", "reduce_scatter_single", "reduce_scatter_single_coalesced"),
    *("all_to_all_single", "alltoall", "send", "recv", "recv_anysource", "_end_coalescing"),
)


def _forwards_to_python() -> bool:
    done = _work.Work([])
    done.finish()
    return dist.Work.is_completed(done)


def _revealing(method: Callable[..., Any]) -> Callable[..., Any]:
    @eager
    @functools.wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        _work.issued.latest = None
        held = method(*arguments, **keywords)
        return _work.issued.latest() if held and _work.issued.latest else held

    return call


def _reaching_sley(gather_single: Callable[..., Any]) -> Callable[..., Any]:
    @eager
    @functools.wraps(gather_single)
    def call(group: dist.ProcessGroup, output: Tensor, *arguments: Any, **keywords: Any) -> Any:
        backend = group._get_backend(output.device)
        if isinstance(backend, Operations):
            return backend.gather_single(output, *arguments, **keywords)
        return gather_single(group, output, *arguments, **keywords)

    return call


@functools.cache
def mend_process_group() -> None:
    """PyTorch 2.14 hands a Python back end's work to the caller inside a holder that passes on only
    wait() and get_future(). So is_completed() would stay false for ever, and recv() could not tell
    who sent. There the methods of ProcessGroup are wrapped to return Sley's work itself. Other back
    ends' work goes through unchanged. That version also never calls gather_single() in Python.
    """
    if _forwards_to_python():
        return
    for name in _ISSUERS:
        setattr(dist.ProcessGroup, name, _revealing(getattr(dist.ProcessGroup, name)))
    group: Any = dist.ProcessGroup
    group.gather_single = _reaching_sley(group.gather_single)


@functools.cache
def mend_shrink_group() -> None:
    """shrink_group() labels any back end as Gloo or NCCL, and registers it for one device. DDP
    trusts the label, casts the back end to Gloo's class, and may crash. So a shrunk Sley group is
    labelled again, as a new one would be.
    """
    module: Any = dist.distributed_c10d
    create = module._create_shrunk_process_group

    @functools.wraps(create)
    def call(backend: Any, ranks: list[int], metadata: Any, *rest: Any, **keywords: Any) -> Any:
        group = create(backend, ranks, metadata, *rest, **keywords)
        if isinstance(backend, Operations):
            custom = dist.ProcessGroup.BackendType.CUSTOM
            both = [torch.device("cpu"), torch.device("cuda")]
            for device in both if metadata["backend_name"] == "sley" else group._device_types:
                group._register_backend(device, custom, backend)
            group._set_default_backend(custom)
        return group

    module._create_shrunk_process_group = call
