"""PyTorch's ways of training in parallel, against the same on Gloo."""

import os

import pytest
import torch
import torch._dynamo  # which every rank would import, for seconds
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import on_ranks, run
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

STEPS = 8


def ddp(model):
    return DistributedDataParallel(model, bucket_cap_mb=0.004, find_unused_parameters=True)


def ddp_in_fp16(model):
    wrapped = ddp(model)
    wrapped.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return wrapped


def fsdp(model, mesh=None):
    mesh = mesh or init_device_mesh("cpu", (dist.get_world_size(),))
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh)
    return model


def hybrid_fsdp(model):
    return fsdp(model, init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards")))


def tensor_parallel_fsdp(model):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    parallelize_module(model, mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return fsdp(model, mesh["data"])


def losses(parallelize, seed):
    torch.manual_seed(0)
    model = parallelize(nn.Sequential(nn.Linear(20, 64), nn.GELU(), nn.Linear(64, 21)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    torch.manual_seed(seed)
    inputs, labels = torch.randn(16, 20), torch.randint(21, [16])
    history = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        history.append(loss.item())
    return history


@pytest.mark.parametrize(
    ("parallelize", "ranks", "tolerance"),
    [
        # With two terms to a sum, its order cannot matter.
        (ddp, 2, 0),
        (ddp_in_fp16, 2, 0),
        (fsdp, 2, 0),
        (hybrid_fsdp, 4, 0),
        (tensor_parallel_fsdp, 4, 0),
        (ddp, 3, 1e-5),
        (fsdp, 3, 1e-5),
    ],
)
def test_the_losses_are_those_of_gloo(parallelize, ranks, tolerance):
    def body(rank, size):
        return losses(parallelize, rank // 2 if parallelize is tensor_parallel_fsdp else rank)

    ours, theirs = run(body, ranks), run(body, ranks, backend="gloo")
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=0)
    assert all(history[-1] < 0.9 * history[0] for history in ours)


@on_ranks(4)
def test_dtensors_move_between_placements_on_a_mesh(rank, size):
    mesh = init_device_mesh("cpu", (2, 2))
    whole = torch.arange(35.0).reshape(5, 7)
    tensor = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
    for placements in [Shard(1), Shard(0)], [Replicate(), Shard(1)], [Shard(0), Shard(0)]:
        tensor = tensor.redistribute(placements=placements)
        assert tensor.full_tensor().equal(whole)
    assert (tensor @ tensor.t()).full_tensor().equal(whole @ whole.t())
    parts = DTensor.from_local(whole * rank, mesh, [Partial(), Partial()])
    assert parts.redistribute(placements=[Shard(0), Replicate()]).full_tensor().equal(6 * whole)


@on_ranks(2)
def test_compiled_functional_collectives(rank, size):
    world = dist.group.WORLD

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(x):
        gathered = functional.all_gather_tensor(x + rank, 0, world)
        half = functional.reduce_scatter_tensor(gathered * 2, "sum", 0, world)
        return functional.all_reduce(half, "max", world) + 1

    assert step(torch.arange(3.0)).tolist() == [5, 9, 13]


@on_ranks(2)
def test_the_compiler_leaves_the_back_end_alone_at_a_graph_break(rank, size):
    @torch.compile(backend="eager")
    def step(x):
        work = dist.all_reduce(x := x + 1, async_op=True)
        work.wait()
        dist.barrier()
        dist.broadcast(x, 0)
        return 2 * x

    assert step(torch.ones(2)).tolist() == [8, 8]
    traced = {code().co_filename for code in torch._dynamo.convert_frame.input_codes.seen if code()}
    assert not [name for name in traced if f"{os.sep}sley{os.sep}distributed{os.sep}" in name]
