"""Operators and layers against PyTorch in one process. Every rank of a job runs this file."""

import copy
import datetime
import weakref

import pytest
import sley
import sley.torch
import torch
import torch.distributed as dist
from sley.distributed import communicator
from sley.torch import ColumnParallelLinear, ExpertParallelMoE, RowParallelLinear
from torch import nn
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.nn import functional
from torch.testing import assert_close

MODES = pytest.mark.parametrize(
    "mode",
    [
        lambda function: function,
        lambda function: torch.compile(function, fullgraph=True, backend="aot_eager"),
    ],
    ids=["eager", "compiled"],
)


def close(actual, expected, tolerance=1e-4):
    assert_close(actual.float(), expected.float(), atol=tolerance, rtol=tolerance)


def leaf(tensor):
    return tensor.detach().clone().requires_grad_()


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int16]
)
def test_the_core_takes_tensors_in_place(rank, size, dtype):
    data = torch.ones(2, 3).to(dtype)
    communicator().allreduce(data)
    assert data.float().tolist() == [[size] * 3] * 2


def test_tensors_without_plain_memory_raise(rank):
    for tensor in (
        torch.ones(2, device="meta"),
        torch.eye(2).to_sparse(),
        torch.ones(2, dtype=torch.cfloat),
    ):
        with pytest.raises((RuntimeError, BufferError)):
            communicator().allreduce(tensor)
    communicator().barrier()


def test_a_tensor_that_wraps_another_is_refused(rank):
    with pytest.raises(TypeError, match="pass a plain one"):
        communicator().allreduce(AsyncCollectiveTensor(torch.ones(8)[2:]))
    communicator().barrier()


def test_a_plan_keeps_memory_that_its_parameter_gives_up(rank):
    layer, x, y = nn.Linear(4, 4, bias=False), torch.randn(2, 4), torch.empty(2, 4)
    expected = x @ layer.weight.detach()
    plan = sley.GroupedMatmul(communicator(), layer.weight, collective=sley.Collective.LOCAL)
    storage = weakref.ref(layer.weight.untyped_storage())
    layer.bfloat16()
    assert storage() is not None
    plan.run(y, x)
    close(y, expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_inference_sees_lazy_tensors_and_tracing(rank, size):
    x, weight = torch.randn(3, 4, dtype=torch.cfloat).conj().imag, torch.randn(4, 5)
    with torch.no_grad():
        close(sley.torch.matmul_allreduce(x, AsyncCollectiveTensor(weight)), size * x @ weight)
        close(sley.torch.matmul_allreduce(x, weight), size * x @ weight)
        traced = torch.jit.trace(sley.torch.matmul_allreduce, (x + 1, weight), check_trace=False)
        close(traced(x + 2, weight), size * (x + 2) @ weight)


def test_second_order_gradients_are_refused(rank):
    x = leaf(torch.randn(3, 4))
    y = sley.torch.matmul_allreduce(x, torch.randn(4, 5))
    with pytest.raises(RuntimeError, match="second-order"):
        torch.autograd.grad(y.sum(), x, create_graph=True)


@MODES
@pytest.mark.parametrize("hidden", [2, 20])
def test_a_parallel_mlp_has_the_gradients_of_the_whole(rank, size, mode, hidden):
    whole = nn.Sequential(nn.Linear(8, hidden), nn.Tanh(), nn.Linear(hidden, 8), nn.Linear(8, 7))
    split = nn.Sequential(
        ColumnParallelLinear.from_linear(whole[0]),
        nn.Tanh(),
        RowParallelLinear.from_linear(whole[2]),
        ColumnParallelLinear.from_linear(whole[3], gather_output=True),
    )
    x, dy = leaf(torch.randn(2, 5, 8)), torch.randn(2, 5, 7)
    own_x = leaf(x)
    expected, actual = whole(x), mode(split)(own_x)
    expected.backward(dy)
    actual.backward(dy)
    close(actual, expected)
    close(own_x.grad, x.grad)
    for index, name, dim in (0, "weight", 0), (0, "bias", 0), (2, "weight", 1), (3, "weight", 0):
        part = getattr(whole[index], name).grad.tensor_split(size, dim)[rank]
        close(getattr(split[index], name).grad, part)
    close(split[2].bias.grad, whole[2].bias.grad)

    packed = copy.deepcopy(split)
    for index in 0, 2, 3:
        packed[index].pack()
    close(mode(packed)(x.detach()), expected)
    with pytest.raises(RuntimeError, match="no gradients"):
        packed(x)


def test_new_layers_differ_between_ranks_and_train(rank, size):
    model = nn.Sequential(
        ColumnParallelLinear(4, 6 * size), nn.Tanh(), RowParallelLinear(6 * size, 4)
    )
    firsts = torch.empty(size)
    communicator().allgather(firsts, model[0].weight.detach()[0, :1])
    assert len(firsts.unique()) == size
    x, optimizer, losses = torch.randn(16, 4), torch.optim.SGD(model.parameters(), 0.3), []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append(functional.mse_loss(model(x), x))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 4


@MODES
def test_sequence_parallel_gradients(rank, size, mode):
    x, first, second, bias = map(
        leaf, (torch.randn(7, 8), torch.randn(8, 10), torch.randn(10, 8), torch.randn(8))
    )
    dy = torch.randn(7, 8)
    expected = (x @ first).tanh() @ second + bias
    expected.backward(dy)

    def own(tensor, dim=0):
        return tensor.tensor_split(size, dim)[rank]

    def block(x, first, second, bias):
        hidden = sley.torch.allgather_matmul(x, first, rows=7).tanh()
        return sley.torch.matmul_reduce_scatter(hidden, second, bias)

    parts = [leaf(part) for part in (own(x), own(first, 1), own(second), bias)]
    actual = mode(block)(*parts)
    actual.backward(own(dy))
    close(actual, own(expected))
    for part, grad in zip(
        parts, (own(x.grad), own(first.grad, 1), own(second.grad), bias.grad), strict=True
    ):
        close(part.grad, grad)


@MODES
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_grouped_matmul_and_norms(rank, size, mode, dtype, tolerance):
    x, weight, bias = (
        torch.randn(size, 6, 8).to(dtype),
        torch.randn(size, 2, 8, 4).to(dtype),
        torch.randn(2, 4),
    )
    residual, scale = torch.randn(6, 4).to(dtype), torch.randn(4).to(dtype)

    def operators(x, weight):
        return (
            sley.torch.grouped_matmul_allreduce(x, weight, torch.tensor([2, 3]), bias),
            sley.torch.matmul_allreduce_norm(x, weight[0], residual, scale, bias=bias[0]),
            sley.torch.allreduce_norm(x[:, :4], residual, scale),
        )

    grouped, *normed = mode(operators)(x[rank], weight[rank])
    sums = torch.einsum("rmk,rgkn->gmn", x.float(), weight.float()) + bias[:, None]
    close(grouped, torch.cat([sums[0, :2], sums[1, 2:5], torch.zeros(1, 4)]), tolerance)
    for (y, total), expected in zip(normed, (sums[0], x[..., :4].float().sum(0)), strict=True):
        close(total, expected + residual, tolerance)
        close(y, functional.rms_norm(expected + residual, [4]) * scale, tolerance)


def rounded(packed):
    values = torch.empty(packed.shape)
    for group, dst in enumerate(values.view(-1, *packed.shape[-2:])):
        packed.unpack(dst, group)
    return values


@MODES
def test_operators_take_packed_weights(rank, size, mode):
    """x is made of values that rounding to integers keeps."""
    x, bias = torch.randint(-1, 2, (2 * size, 40)).float(), torch.randn(5)
    residual, scale, rows = torch.randn(2 * size, 5), torch.randn(5), torch.tensor([1, 2])
    integers, scales = torch.randint(-8, 8, (2, 40, 5), dtype=torch.int8), torch.rand(2, 2, 5)
    one = sley.torch.PackedWeights(torch.randn(40, 5), format="int8")
    two = sley.torch.PackedWeights(
        integers, format="int4", block=32, scale=scales.half(), dtype=torch.float32
    )
    close(rounded(two), integers * scales.half().float()[:, torch.arange(40) // 32])

    def operators(x, one, two):
        return (
            sley.torch.matmul_allreduce(x, one, bias),
            sley.torch.matmul_reduce_scatter(x, one, bias),
            sley.torch.allgather_matmul(x, one),
            sley.torch.grouped_matmul_allreduce(x, two, rows),
            *sley.torch.matmul_allreduce_norm(x, one, residual, scale),
        )

    expected = operators(x, rounded(one), rounded(two))
    assert_close(mode(operators)(x, one, two), expected, atol=1e-3, rtol=1e-3)
    with pytest.raises(RuntimeError, match="no gradients"):
        sley.torch.matmul_allreduce(leaf(x), one)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(one)


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize(("weights", "least", "most"), [("int8", 1e-3, 0.03), ("int4", 0.03, 0.3)])
@torch.no_grad()
def test_layers_pack_in_a_format_and_free_their_parameters(rank, weights, least, most):
    x, ids, gates = torch.randn(9, 100), torch.randint(4, (9, 2)), torch.rand(9, 2)
    first, second = ColumnParallelLinear(100, 130), RowParallelLinear(130, 100)
    experts = ExpertParallelMoE(4, 100, 40)
    expected = second(first(x)), experts(x, ids, gates)
    for layer in first, second, experts:
        parameter = weakref.ref(next(layer.parameters()).untyped_storage())
        with pytest.raises(ValueError, match="multiple of 32"):
            layer.pack(weights, block=5)
        assert weights in repr(layer.pack(weights, block=32)) and parameter() is None
        with pytest.raises(ValueError, match="packed already"):
            layer.pack()
    assert least < relative_error(second(first(x)), expected[0]) < most
    assert least < relative_error(experts(x, ids, gates), expected[1]) < most


def test_inductor_neither_drops_nor_reorders_collectives(rank, size):
    """Results are used in another order, and rank 0's calls must match the others' eager ones."""

    def step(x, weight):
        early = sley.torch.matmul_allreduce(x, weight)
        sley.torch.barrier(x)
        return sley.torch.barrier(x), early

    x, weight, comm = torch.randn(3, 4), torch.randn(4, 5), communicator()
    before = comm.info().operations
    same, product = (torch.compile(step, fullgraph=True) if rank == 0 else step)(x, weight)
    assert comm.info().operations == before + 3
    close(same, x)
    close(product, size * x @ weight)


def whole_moe(x, ids, weights, gate_up, down):
    gate, up = torch.einsum("...d,...chd->...ch", x, gate_up[ids]).chunk(2, -1)
    return torch.einsum("...c,...ch,...cdh->...d", weights, functional.silu(gate) * up, down[ids])


@pytest.mark.parametrize("experts", [2, 7])
def test_an_expert_parallel_layer_matches_the_whole(rank, size, experts):
    x, weights = leaf(torch.randn(size, 5, 8)), leaf(torch.rand(size, 5, 2))
    gate_up, down = leaf(torch.randn(experts, 12, 8)), leaf(torch.randn(experts, 8, 6))
    ids, dy = torch.randint(experts, (size, 5, 2)), torch.randn(size, 5, 8)
    dy[0] = 0  # rank 0 brings no token
    expected = whole_moe(x, ids, weights, gate_up, down)
    expected.backward(dy)

    own = rank, slice(5 if rank else 0)
    layer = ExpertParallelMoE.from_weights(gate_up, down)
    inputs = leaf(x[own]), ids[own], leaf(weights[own])
    actual = layer(*inputs)
    actual.backward(dy[own])
    close(actual, expected[own], 1e-3)
    close(inputs[0].grad, x.grad[own], 1e-3)
    close(inputs[2].grad, weights.grad[own], 1e-3)
    close(layer.gate_up.grad, gate_up.grad[layer.local_experts], 1e-3)
    close(layer.down.grad, down.grad[layer.local_experts], 1e-3)

    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        for run in layer, compiled, lambda *inputs: layer.pack()(*inputs), compiled:
            close(run(*inputs), expected[own], 1e-3)
        close(layer(x[1, 0], ids[1, 0], weights[1, 0]), expected[1, 0], 1e-3)


@pytest.mark.parametrize("gradients", [False, True])
def test_an_expert_that_fails_is_named_on_the_other_ranks(rank, gradients):
    layer = ExpertParallelMoE(1, 8, 6, group=dist.new_group(timeout=datetime.timedelta(minutes=1)))
    inputs = torch.ones(2, 8).bfloat16(), torch.zeros(2, 1).long(), torch.ones(2, 1)
    with torch.set_grad_enabled(gradients), pytest.raises(RuntimeError) as caught:
        layer(*inputs)
    assert rank == 0 or (type(caught.value), caught.value.ranks) == (sley.PeerError, (0,))


def test_a_bad_shape_on_one_rank_is_named_on_the_others(rank):
    group = dist.new_group()
    x = torch.ones(2, 5 if rank == 1 else 4)
    with pytest.raises(sley.InvalidArgumentError if rank == 1 else sley.PeerError) as caught:
        sley.torch.matmul_allreduce(x, torch.ones(4, 4), group=group)
    assert rank == 1 or caught.value.ranks == (1,)
