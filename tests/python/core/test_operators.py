"""Fused operators, windows and recovery, against NumPy."""

import gc

import ml_dtypes
import numpy as np
import pytest
import sley
from numpy.testing import assert_allclose, assert_array_equal
from ranks import on_threads


def normal(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def normed(rows, weight):
    return rows / np.sqrt((rows * rows).mean(-1, keepdims=True) + 1e-6) * weight


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_grouped_matmul_allreduce(dtype, packed):
    x, weights = normal(1, 2, 7, 24, dtype=dtype), normal(2, 2, 3, 10, 24, dtype=dtype)
    bias, rows = normal(3, 10), np.array([3, 0, 4])
    group = np.repeat(range(3), rows)
    expected = np.einsum("rmk,rmnk->mn", x.astype(float), weights[:, group].astype(float))
    expected[:3] += 2 * bias

    def work(comm):
        own = [weight.copy().T for weight in weights[comm.rank]]
        plan = sley.GroupedMatmul(
            comm, sley.PackedWeights(own) if packed else own, [bias.copy(), None, None]
        )
        del own
        gc.collect(0)
        y = np.empty((7, 10), np.float32)
        plan.run(y, x[comm.rank], rows)
        return y

    first, second = on_threads(2, work)
    assert_array_equal(first, second)
    assert_allclose(first, expected, atol=1e-4)


def test_a_sequence_parallel_block():
    x, residual, scale = normal(1, 5, 16), normal(2, 5, 16), normal(3, 16)
    gate, up, down = normal(4, 2, 16, 8), normal(5, 2, 16, 8), normal(6, 2, 8, 16)
    total = ((x @ gate / (1 + np.exp(-x @ gate)) * (x @ up)) @ down).sum(0) + residual

    def work(comm):
        r, own = comm.rank, slice(3 * comm.rank, 3 * comm.rank + 3)
        hidden, gathered = np.empty((5, 8), np.float32), np.empty_like(x)
        sley.matmul(
            comm,
            hidden,
            x[own],
            gate[r],
            up=up[r],
            gathered=gathered,
            activation=sley.Activation.SWIGLU,
            collective=sley.Collective.ALLGATHER,
        )
        y, stream = np.empty_like(x[own]), residual[own].copy()
        sley.matmul(
            comm,
            y,
            hidden,
            sley.PackedWeights(down[r]),
            norm=sley.Norm(scale, stream, stream),
            collective=sley.Collective.REDUCE_SCATTER,
        )
        assert_array_equal(gathered, x)
        assert_allclose(stream, total[own], atol=1e-3)
        assert_allclose(y, normed(total, scale)[own], atol=1e-4)
        sley.allreduce_norm(comm, gathered, x, sley.Norm(scale))
        assert_allclose(gathered, normed(2 * x, scale), atol=1e-5)
        sley.rms_norm(comm, gathered, x)
        assert_allclose(gathered, normed(x, 1), atol=1e-5)

    on_threads(2, work)


def test_a_mixture_of_experts():
    weights, x, gates = normal(1, 5, 8, 8), normal(2, 2, 6, 8), normal(3, 2, 6, 2)
    ids = np.random.default_rng(4).integers(0, 5, (2, 6, 2))
    expected = np.einsum("rtc,rtk,rtckn->rtn", gates, x, weights[ids])

    def work(comm):
        experts, r = sley.Experts(comm, 5), comm.rank
        route, own = sley.Route(experts), [e for e in experts.local() if e >= 0]
        assert route.rows is None and own == [[0, 1, 2], [3, 4]][r]
        counts = np.empty(len(experts.local()), np.int32)
        route.dispatch(None, None, ids[r], counts=counts)
        rows, results = np.empty((2, route.rows, 8), np.float32)
        route.dispatch(rows, x[r])
        plan = sley.GroupedMatmul(comm, weights[own], collective=sley.Collective.LOCAL)
        plan.run(results, rows, counts[: len(own)])
        y = np.empty_like(x[r])
        route.combine(y, results, gates[r])
        return y

    assert_allclose(on_threads(2, work), expected, atol=1e-4)


def test_a_plan_refuses_bad_lists_and_a_closed_communicator(comm):
    weight = normal(1, 4, 4)
    with pytest.raises(ValueError, match="bias has 1 arrays, but there are 2 groups"):
        sley.GroupedMatmul(comm, [weight, weight], [weight[0]])
    plan = sley.GroupedMatmul(comm, weight)
    comm.close()
    with pytest.raises(ValueError, match="plan's communicator is closed"):
        plan.run(weight.copy(), weight)


def test_puts_gets_and_signals():
    def work(comm):
        window, other = sley.Window(comm, 4096), 1 - comm.rank
        flags = np.frombuffer(window.memory(), np.int64, 2)
        tile = np.frombuffer(window.memory(), np.float32, 12, 64).reshape(3, 4)
        with pytest.raises(sley.TimedOutError) as caught:
            window.wait(flags[:1], 1, senders=[other], timeout=0.01)
        assert caught.value.ranks == (other,) and not window.test(flags, 1)
        comm.barrier()

        window.put_signal(tile[:, 1], np.full(3, 1 + comm.rank, np.float32), flags[1:], 5, other)
        assert window.wait_any(flags, 5, sley.Compare.EQ) == 1
        assert_array_equal(tile, np.outer([1, 1, 1], [0, 1 + other, 0, 0]))
        comm.barrier()

        window.put_add(tile[:, 1], np.ones(3, np.float32), other)
        window.flush()
        seen = np.empty(3, np.float32)
        window.get(seen, tile[:, 1], other)
        window.signal(flags[1:], 2, other, add=True)
        window.wait(flags[1:], 7)
        assert (seen == 2 + comm.rank).all() and window.read(flags[1:]) == 7
        with pytest.raises(ValueError, match="window"):
            window.put(seen, seen.copy(), other)
        with pytest.raises(BufferError):
            window.free()
        del flags, tile, caught
        window.free()

    on_threads(2, work)


def test_an_array_keeps_its_window_mapped(comm):
    data = np.frombuffer(sley.Window(comm, 1 << 20).memory(), np.uint8)
    comm.close()
    data[:] = 1
    assert data.sum() == 1 << 20


def test_survivors_shrink_and_grow_again():
    ticket = sley.unique_id()

    def total(comm):
        data = np.array([10**comm.rank])
        comm.allreduce(data)
        return int(data[0])

    def work(comm):
        if comm.rank == 1:
            comm.close()
            with sley.Communicator.rejoin(ticket, 1, 3, timeout=60) as whole:
                return total(whole)
        with pytest.raises(sley.PeerError) as caught:
            comm.barrier()
        with comm.shrink() as rest, rest.grow(ticket) as whole:
            assert (caught.value.ranks, rest.peer(1).first_rank, total(rest)) == ((1,), 2, 11)
            return total(whole)

    assert on_threads(3, work) == [111] * 3
