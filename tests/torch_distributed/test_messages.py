"""Sends and receives."""

import gc
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks

LONG = 400_000  # elements, far more than the queue between two ranks holds


def numbered(first, count=LONG):
    return torch.arange(first, first + count)


@on_ranks(3)
def test_every_rank_may_send_before_it_receives(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    for count in 0, 1, LONG:
        send = dist.isend(numbered(rank, 2 * count)[::2], after)
        assert dist.recv(received := numbered(0, 2 * count)[1::2], before) == before
        send.wait()
        assert received.equal(numbered(before, 2 * count)[::2])

        batch = [
            dist.P2POp(dist.isend, numbered(rank, count), before),
            dist.P2POp(dist.irecv, received, after),
        ]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        assert received.equal(numbered(after, count))


@on_ranks(2)
def test_messages_and_collectives_do_not_hold_each_other_up(rank, size):
    received = numbered(-1)
    if rank == 0:
        dist.isend(numbered(1), 1)  # neither the work nor the tensor is kept
        gc.collect()
        receive = dist.irecv(received, 1)
        dist.barrier()
        assert receive.get_future().wait()[0] is received
        barrier = dist.barrier(async_op=True)
        dist.send(numbered(3), 1)
        barrier.wait()
    else:
        dist.send(numbered(2), 0)
        dist.recv(received, 0)
        dist.barrier()
        dist.recv(last := numbered(0), 0)
        dist.barrier()
        assert last.equal(numbered(3))
    assert received.equal(numbered(2 - rank))


@on_ranks(3)
def test_tags_and_any_source(rank, size):
    if rank != 0:
        for work in [dist.isend(numbered(10 * rank + tag), 0, tag=tag) for tag in range(20)]:
            work.wait()
        return
    for tag in reversed(range(20)):
        senders = set()
        for _ in range(size - 1):
            senders.add(sender := dist.recv(received := numbered(0), tag=tag))
            assert received.equal(numbered(10 * sender + tag))
        assert senders == {1, 2}


@on_ranks(2)
def test_a_receive_can_be_polled_and_may_stay_unanswered(rank, size):
    dist.irecv(torch.ones(1), tag=9)
    receive = dist.irecv(received := numbered(0), 1 - rank)
    assert not receive.is_completed()
    with pytest.raises(dist.DistBackendError, match=r"timed out after 0\.02 s"):
        receive.wait(timedelta(milliseconds=20))
    dist.barrier()
    dist.send(numbered(rank), 1 - rank)
    while not receive.is_completed():
        pass
    assert received.equal(numbered(1 - rank))
    dist.barrier()
