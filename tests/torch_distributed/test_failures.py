"""A failure is an exception that names the ranks at fault."""

import os
import signal
import threading
from datetime import timedelta

import pytest
import sley
import sley.distributed
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import die, on_ranks, run
from sley.distributed import BackendError

BRIEF = timedelta(milliseconds=200)


def blamed(call, match=None):
    with pytest.raises(BackendError, match=match) as caught:
        call()
    return caught.value.ranks


def stall_until_the_others_are_done(rank, stalled):
    """Meet through the store, which the group's failure does not touch."""
    store = dist.distributed_c10d._get_default_store()
    store.set(f"done {rank}", "")
    if rank in stalled:
        store.wait([f"done {other}" for other in range(dist.get_world_size())])


@on_ranks(3)
def test_a_death_reaches_every_kind_of_call(rank, size):
    if rank == 1:
        dist.recv(torch.ones(1), 0)
        dist.recv(torch.ones(1), 2)
        die()
    receive = dist.irecv(torch.ones(1), 1)
    dist.send(torch.ones(1), 1)
    work = dist.all_reduce(torch.ones(1), async_op=True)
    with pytest.raises(RuntimeError, match="rank 1"):
        work.get_future().wait()
    assert work.is_completed()
    assert blamed(work.wait) == blamed(receive.wait) == blamed(dist.barrier) == (1,)
    assert blamed(lambda: dist.all_reduce(torch.ones(1))) == (1,)
    with pytest.raises(RuntimeError, match="rank 1"):
        functional.all_reduce(torch.ones(1), "sum", dist.group.WORLD).wait()


@on_ranks(3)
def test_a_death_under_ddp_is_caught_and_training_goes_on(rank, size):
    model = torch.nn.Linear(4, 4)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    for _ in range(2):
        wrapped(torch.ones(4)).sum().backward()
    loss = wrapped(torch.ones(4)).sum()
    dist.barrier()
    if rank == 2:
        die()
    with pytest.raises(RuntimeError, match=r"rank 2 \(pid"):
        loss.backward()
    with pytest.raises(sley.PeerError) as caught:
        sley.distributed.communicator().check()
    if torch.__version__ < "2.14":
        return
    del wrapped, loss
    dist.shrink_group(list(caught.value.ranks))
    model.zero_grad()
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    wrapped(torch.full([4], float(rank))).sum().backward()
    assert model.weight.grad.eq(0.5).all()


def with_a_brief_option():
    options = dist.AllreduceOptions()
    options.timeout = BRIEF
    dist.group.WORLD.allreduce([torch.ones(1)], options).wait()


def with_a_brief_group(call):
    dist.group.WORLD.set_timeout(BRIEF)
    call()


@pytest.mark.parametrize(
    "call",
    [
        with_a_brief_option,
        lambda: with_a_brief_group(dist.barrier),
        lambda: with_a_brief_group(lambda: dist.recv(torch.ones(1), 1)),
    ],
)
def test_a_timeout_names_the_stalled_rank(call):
    def body(rank, size):
        if rank == 0:
            assert blamed(call, r"0\.2 s") == (1,)
        stall_until_the_others_are_done(rank, [1])

    run(body, 2)


@pytest.mark.skipif(torch.__version__ < "2.14", reason="PyTorch allows it only for Gloo")
@on_ranks(3)
def test_a_monitored_barrier_names_the_absent_and_leaves_the_group_usable(rank, size):
    if rank == 1:
        assert blamed(lambda: dist.monitored_barrier(timeout=BRIEF), "Ranks 0, 2 failed") == (0, 2)
    stall_until_the_others_are_done(rank, [0, 2])
    dist.monitored_barrier()


@on_ranks(3)
def test_a_subgroup_fails_alone_and_gives_global_ranks(rank, size):
    group = dist.new_group([1, 2])
    if rank == 2:
        with pytest.raises(ValueError, match="a list has 1 tensors"):
            dist.all_gather([torch.ones(1)], torch.ones(1), group)
    elif rank == 1:
        call = lambda: dist.all_gather([torch.ones(1)] * 2, torch.ones(1), group)  # noqa: E731
        assert blamed(call, r"a list has 1 tensors.*global ranks: \[2\]") == (1,)
    dist.barrier()


@on_ranks(2)
def test_calls_that_differ(rank, size):
    assert blamed(lambda: dist.all_reduce(torch.ones(3 + rank)), "3 x fp32")


@on_ranks(2)
def test_abort_from_another_thread_ends_every_wait(rank, size):
    if rank == 0:
        aborter = threading.Timer(0.1, dist.distributed_c10d._abort_process_group)
        world = dist.group.WORLD
        aborter.start()
        assert blamed(lambda: world.recv([torch.ones(1)], 1, 0).wait(), "aborted") == (0,)
        aborter.join()
    else:
        assert blamed(dist.barrier, "aborted") == (0,)


@on_ranks(2)
def test_ctrl_c_ends_a_wait_behind_asynchronous_work(rank, size):
    if rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        comm = sley.distributed.communicator()
        before = comm.info().operations
        dist.barrier(async_op=True)
        while comm.info().operations == before:
            os.sched_yield()
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            dist.barrier()
    else:
        assert blamed(lambda: dist.recv(torch.ones(1), 0), "aborted") == (0,)


@on_ranks(2)
def test_ctrl_c_ends_a_wait(rank, size):
    if rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            dist.barrier()
    else:
        assert blamed(lambda: dist.recv(torch.ones(1), 0), "aborted") == (0,)
