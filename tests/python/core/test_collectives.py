import pickle

import ml_dtypes
import numpy as np
import pytest
import sley
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from ranks import on_threads

DTYPES = [np.dtype(code) for code in "efdbhilBHIL"] + [
    np.dtype(kind) for kind in (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)
]
REFERENCES = {sley.Op.SUM: np.sum, sley.Op.MIN: np.min, sley.Op.MAX: np.max, sley.Op.PROD: np.prod}


def values(seed, *shape, dtype=np.int32, below=100):
    return np.random.default_rng(seed).integers(0, below, shape).astype(dtype)


@given(
    st.integers(1, 3),
    st.sampled_from(DTYPES),
    st.sampled_from(list(REFERENCES)),
    st.integers(0, 999),
)
def test_reductions_match_numpy(size, dtype, op, count):
    inputs = values(count, size, size, count, dtype=dtype, below=3)
    expected = REFERENCES[op](inputs.astype(np.float64), axis=0)

    def work(comm):
        mine = inputs[comm.rank]
        everywhere, rooted, block = mine.copy(), np.empty_like(mine), np.empty_like(mine[0])
        comm.allreduce(everywhere, op=op)
        comm.reduce(rooted if comm.rank == 0 else None, mine, root=0, op=op)
        comm.reduce_scatter(block, mine, op=op)
        assert_array_equal(everywhere.astype(np.float64), expected)
        assert_array_equal(block.astype(np.float64), expected[comm.rank])
        assert comm.rank != 0 or rooted.tobytes() == everywhere.tobytes()

    on_threads(size, work)


def test_blocks_move_to_their_places():
    inputs = values(1, 3, 3, 5)

    def work(comm):
        mine, out, block = inputs[comm.rank], np.empty((3, 5), np.int32), np.empty(5, np.int32)
        comm.allgather(out, mine[0])
        assert_array_equal(out, inputs[:, 0])
        comm.alltoall(out, mine)
        assert_array_equal(out, inputs[:, comm.rank])
        comm.broadcast(out, mine, root=2)
        assert_array_equal(out, inputs[2])
        comm.scatter(block, mine if comm.rank == 1 else None, root=1)
        assert_array_equal(block, inputs[1, comm.rank])
        comm.gather(out if comm.rank == 1 else None, block, root=1)
        assert_array_equal(out, inputs[1 if comm.rank == 1 else 2])
        comm.barrier_among({0, 1, 2})
        comm.finalize()

    on_threads(3, work)


def test_uneven_blocks():
    def work(comm):
        rank, counts = comm.rank, [2, 0, 3]
        out = np.full(7, -1)
        comm.allgatherv(out, np.full(counts[rank], rank), counts, offsets=[5, 0, 1])
        assert out.tolist() == [-1, 2, 2, 2, -1, 0, 0]
        own = np.empty(counts[rank], int)
        comm.reduce_scatterv(own, np.arange(5), counts)
        assert own.tolist() == [[0, 3], [], [6, 9, 12]][rank]
        out = np.empty(3, int)
        comm.alltoallv(out, [0, 1, 2], np.full(3 * rank, rank), [rank] * 3)
        assert out.tolist() == [1, 2, 2]

    on_threads(3, work)


def test_messages_and_premultiplied_sums():
    def work(comm):
        long, got = np.full(1 << 18, comm.rank), np.empty(1 << 18, int)
        sender = np.empty(1, np.int32)
        with sley.group():
            comm.send(long, 1 - comm.rank, tag=7)
            comm.recv_any(got, sender, tag=7)
        assert (got == 1 - comm.rank).all() and sender[0] == 1 - comm.rank
        op = comm.create_premul_sum(0.5 + comm.rank)
        data = np.full(3, 4, np.float32)
        comm.allreduce(data, op=op)
        comm.destroy_op(op)
        assert data.tolist() == [8, 8, 8]

    on_threads(2, work)


def test_one_thread_drives_two_ranks_in_a_group(pair):
    results = [np.empty(4) for _ in pair]
    with sley.group():
        for comm, result in zip(pair, results, strict=True):
            comm.allreduce(result, np.full(4, 1.0 + comm.rank))
            comm.close()
    assert_array_equal(results, np.full((2, 4), 3.0))


def test_split_and_queries():
    def work(comm):
        child = comm.split(None if comm.rank == 1 else 0, -comm.rank, name="ends", share=True)
        with comm.duplicate() as twin:
            assert (twin.rank, twin.size) == (comm.rank, 3)
        assert comm.info().timeout == 60 and comm.peer(2).local_rank >= 0
        return child and (child.rank, child.info().name, child.peer(0).parent_rank)

    assert on_threads(3, work) == [(1, "ends", 2), None, (0, "ends", 2)]


def test_start_up_through_an_allgather():
    def work(outer):
        def allgather(mine):
            blocks = bytearray(2 * len(mine))
            outer.allgather(blocks, mine)
            return [blocks]

        with sley.Communicator.from_allgather(allgather, outer.rank, 2, timeout=60) as comm:
            comm.barrier()

    on_threads(2, work)
    with pytest.raises(ZeroDivisionError):
        sley.Communicator.from_allgather(lambda _: 1 / 0, 0, 2)
    with pytest.raises(ValueError, match="each of the 2 ranks"):
        sley.Communicator.from_allgather(lambda mine: [mine], 0, 2)


def test_a_timeout_names_the_absent_rank(pair):
    with pytest.raises(sley.TimedOutError) as caught:
        pair[0].barrier(timeout=0.05)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.ranks, str(copy)) == ((1,), str(caught.value))
    with pytest.raises(sley.TimedOutError):
        pair[1].check()


def test_calls_that_disagree():
    def work(comm):
        with pytest.raises(sley.MismatchError, match="allreduce"):
            comm.allreduce(np.zeros(4 + comm.rank))

    on_threads(2, work)


def test_peers_hear_of_an_argument_that_the_binding_refuses():
    def work(comm):
        strided = np.zeros(8)[::2]
        with pytest.raises(ValueError, match="dst is not contiguous"):
            comm.allreduce(strided)
        comm.barrier()
        if comm.rank == 0:
            with pytest.raises(sley.PeerError, match="dst is not contiguous") as caught:
                comm.allreduce(np.zeros(4))
            assert caught.value.ranks == (1,)
        else:
            with pytest.raises(sley.InvalidArgumentError):
                comm.allreduce(strided)
            with pytest.raises(sley.PeerError):
                comm.allreduce(np.zeros(4))

    on_threads(2, work)
