"""Every collective, against what each rank can work out alone."""

import itertools

import pytest
import sley.distributed
import torch
import torch.distributed as dist
from ranks import on_ranks
from torch.distributed import ReduceOp

TYPES = [torch.float32, torch.bfloat16, torch.int64, torch.complex64]
gather_into = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
scatter_from = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


def values(seed, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in every type."""
    whole = torch.randint(1, 6, shape, generator=torch.Generator().manual_seed(seed))
    return (whole * (1 + 2j) if dtype.is_complex else whole).to(dtype)


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class Case:
    """Makes tensors of one type, width and layout, and calls collectives in one mode."""

    def __init__(self, dtype, width, strided, asynchronous):
        self.dtype, self.width, self.strided, self.asynchronous = (
            dtype,
            width,
            strided,
            asynchronous,
        )

    def of(self, seed, rows=2):
        tensor = values(seed, rows, self.width, dtype=self.dtype)
        return tensor.repeat_interleave(2, 1)[:, ::2] if self.strided else tensor

    def blank(self, rows=2):
        return self.of(0, rows).zero_()

    def __call__(self, collective, *arguments, **options):
        work = collective(*arguments, **options, async_op=self.asynchronous)
        if self.asynchronous:
            work.wait()


def cases():
    return itertools.starmap(Case, itertools.product(TYPES, [0, 5], [False, True], [False, True]))


@on_ranks(3)
def test_reductions(rank, size):
    for case in cases():
        total = sum(case.of(r) for r in range(size))
        case(dist.all_reduce, tensor := case.of(rank))
        same(tensor, total)
        case(dist.reduce, tensor := case.of(rank), 1)
        same(tensor, total if rank == 1 else case.of(rank))

        total = sum(case.of(r, 2 * size) for r in range(size))
        case(scatter_from, tensor := case.blank(), case.of(rank, 2 * size))
        same(tensor, total.chunk(size)[rank])
        for rows in [2, 2, 2], [1, 0, 5]:
            blocks = list(case.of(rank, 2 * size).split(rows))
            case(dist.reduce_scatter, tensor := case.blank(rows[rank]), blocks)
            same(tensor, total.split(rows)[rank])


@on_ranks(3)
def test_gathers_and_scatters(rank, size):
    for case in cases():
        every = [case.of(r) for r in range(size)]
        case(dist.broadcast, tensor := case.of(rank), 2)
        same(tensor, every[2])
        case(gather_into, tensor := case.blank(2 * size), every[rank])
        same(tensor, torch.cat(every))
        for rows in [2, 2, 2], [3, 0, 1]:
            case(dist.all_gather, out := [case.blank(n) for n in rows], case.of(rank, rows[rank]))
            same(out, [case.of(r, rows[r]) for r in range(size)])
        out = [case.blank() for _ in every] if rank == 1 else None
        case(dist.gather, every[rank], out, 1)
        same(out, every if rank == 1 else None)
        case(dist.scatter, tensor := case.blank(), every if rank == 2 else None, 2)
        same(tensor, every[rank])
        if hasattr(dist, "gather_single"):
            case(dist.gather_single, every[rank], tensor := case.blank(2 * size), 0)
            same(tensor, torch.cat(every) if rank == 0 else case.blank(2 * size))


@on_ranks(3)
def test_all_to_all(rank, size):
    for case in cases():
        case(dist.all_to_all_single, tensor := case.blank(size), case.of(rank, size))
        same(tensor, torch.stack([case.of(r, size)[rank] for r in range(size)]))

        given = [case.of(10 * rank + r, (rank + 2 * r) % 4) for r in range(size)]
        taken = [case.of(10 * r + rank, (r + 2 * rank) % 4) for r in range(size)]
        case(dist.all_to_all, out := [case.blank(len(block)) for block in taken], given)
        same(out, taken)
        rows = [len(block) for block in taken], [len(block) for block in given]
        case(dist.all_to_all_single, tensor := case.blank(sum(rows[0])), torch.cat(given), *rows)
        same(tensor, torch.cat(taken))


@on_ranks(2)
def test_every_reduction(rank, size):
    a, b = (values(r, 40, dtype=torch.int32) for r in range(size))
    expected = [
        (ReduceOp.PRODUCT, a * b),
        (ReduceOp.MIN, a.minimum(b)),
        (ReduceOp.MAX, a.maximum(b)),
        (ReduceOp.BAND, a & b),
        (ReduceOp.BOR, a | b),
        (ReduceOp.BXOR, a ^ b),
        (ReduceOp.AVG, (a + b) / 2),
        (dist._make_nccl_premul_sum(2.0 + rank), 2.0 * a + 3.0 * b),
        (dist._make_nccl_premul_sum(torch.tensor([0.5])), (a + b) / 2),
    ]
    for op, result in expected:
        dist.all_reduce(tensor := (a, b)[rank].to(result.dtype, copy=True), op)
        same(tensor, result)


@on_ranks(2)
def test_unusual_tensors(rank, size):
    dist.all_reduce(scalar := torch.tensor(rank + 1.0))
    assert scalar == 3
    parameter = torch.nn.Parameter(values(rank, 3, 4).t())
    dist.broadcast(parameter, 0, async_op=True).wait()
    same(parameter.data, values(0, 3, 4).t())
    with torch.inference_mode():
        dist.all_reduce(tensor := values(rank, 3, 4).t(), async_op=True).get_future().wait()
    same(tensor, (values(0, 3, 4) + values(1, 3, 4)).t())

    unknown = [values(r, 4).to(torch.float8_e4m3fnuz) for r in range(size)]
    gather_into(tensor := unknown[0].new_empty(8), unknown[rank])
    same(tensor.float(), torch.cat([each.float() for each in unknown]))

    sparse = [(values(r, 6, 3) * (values(r + 2, 6, 1) > 3)).to_sparse(1) for r in range(size)]
    dist.all_reduce(tensor := sparse[rank].clone())
    same(tensor.to_dense(), sparse[0].to_dense() + sparse[1].to_dense())

    dist.all_gather_object(objects := [None] * size, {"rank": rank})
    assert objects == [{"rank": 0}, {"rank": 1}]


@on_ranks(2)
def test_outputs_may_overlap_inputs(rank, size):
    for start in 4 * rank, 2:
        tensor = values(rank, 8)
        gather_into(tensor, tensor[start : start + 4])
        own = [values(r, 8)[(4 * r if start != 2 else 2) :][:4] for r in range(size)]
        same(tensor, torch.cat(own))
        tensor = values(rank, 8)
        scatter_from(tensor[start : start + 4], tensor)
        same(tensor[start : start + 4], (values(0, 8) + values(1, 8)).chunk(2)[rank])
    dist.all_to_all_single(tensor := values(rank, 2), tensor)
    same(tensor, torch.stack([values(r, 2)[rank] for r in range(size)]))


@on_ranks(2)
def test_coalescing(rank, size):
    totals = [values(0, n) + values(1, n) for n in (2, 4000)]
    for device in None, torch.device("cpu"):
        with dist._coalescing_manager(device=device, async_ops=True) as batch:
            for tensor in (tensors := [values(rank, n) for n in (2, 4000)]):
                dist.all_reduce(tensor)
        batch.wait()
        same(tensors, totals)
        with dist._coalescing_manager(device=device):
            for half in (halves := [torch.empty(n // 2) for n in (2, 4000)]):
                scatter_from(half, values(rank, 2 * len(half)))
        with dist._coalescing_manager(device=device):
            for tensor, half in zip(tensors, halves, strict=True):
                gather_into(tensor.zero_(), half)
        same(tensors, totals)


@on_ranks(2)
def test_work_runs_in_order_without_a_wait(rank, size):
    tensor = torch.ones(2, 3).t()
    works = [dist.all_reduce(tensor, async_op=True) for _ in range(10)]
    while not works[-1].is_completed():
        pass
    assert all(work.is_completed() for work in works)
    same(works[0].result(), [torch.full((3, 2), 2.0**10)])

    dist.all_reduce(tensor, async_op=True)
    sley.distributed.communicator().allreduce(tensor.t())
    same(tensor, torch.full((3, 2), 2.0**12))


@on_ranks(3)
def test_a_callback_may_issue_and_await_a_collective(rank, size):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    futures = [
        dist.all_reduce(torch.ones(n), async_op=True).get_future().then(again) for n in range(1, 40)
    ]
    same([future.wait() for future in futures], [torch.full([n], 9.0) for n in range(1, 40)])


@on_ranks(2)
def test_a_call_that_all_ranks_get_wrong_does_no_harm(rank, size):
    with pytest.raises(ValueError, match="the output has 5 elements, and should have 4"):
        gather_into(torch.ones(5), torch.ones(2))
    with pytest.raises(ValueError, match=r"\[1, 1\] does not split the 4 rows of the input"):
        dist.all_to_all_single(torch.ones(4), torch.ones(4), None, [1, 1])
    with pytest.raises(ValueError, match="a list has 3 tensors, for 2 ranks"):
        dist.reduce_scatter(torch.ones(1), [torch.ones(1)] * 3)
    with pytest.raises(ValueError, match=r"cannot reduce torch\.complex64"):
        dist.reduce(torch.ones(1, dtype=torch.complex64), 0, ReduceOp.MAX)
    with pytest.raises(dist.DistBackendError, match="fp32"):
        dist.all_reduce(torch.ones(1), ReduceOp.BAND)
    dist.all_reduce(tensor := torch.ones(1))
    assert tensor == 2


@on_ranks(2)
def test_lazily_negated_and_conjugated_tensors(rank, size):
    def negated(tensor):
        return torch.complex(tensor, -tensor).conj().imag

    def conjugated(tensor):
        return tensor.conj().resolve_conj().conj()

    for width, asynchronous in itertools.product([1, 5], [False, True]):  # 1 is contiguous
        case = Case(torch.float32, width, False, asynchronous)
        parts = [case.of(r, 1) + 10 * r for r in range(size)]
        for op, expected in (ReduceOp.MIN, parts[0]), (ReduceOp.MAX, parts[1]):
            case(dist.all_reduce, tensor := negated(parts[rank]), op)
            same(tensor, expected)
        case(dist.broadcast, tensor := negated(parts[rank]), 1)
        same(tensor, parts[1])
        parts = [part * (1 + 2j) for part in parts]
        whole = conjugated(torch.cat(parts) * 0)
        dist.group.WORLD.allgather([list(whole.split(1))], [conjugated(parts[rank])]).wait()
        same(whole, torch.cat(parts))

    gloo, parts = dist.new_group(backend="gloo"), [values(r, 3) for r in range(size)]
    gather_into(whole := torch.empty(3 * size), negated(parts[rank]), gloo)
    same(whole, torch.cat(parts))
