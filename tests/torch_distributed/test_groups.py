"""Making, shrinking and ending groups."""

import gc
import os
import socket
import subprocess
import sys
from datetime import timedelta

import pytest
import sley.distributed
import torch
import torch.distributed as dist
from ranks import die, on_ranks
from sley.distributed import BackendError

needs_2_14 = pytest.mark.skipif(torch.__version__ < "2.14", reason="PyTorch cannot, before 2.14")


def members_of(group=None):
    ranks = [None] * dist.get_world_size(group)
    dist.all_gather_object(ranks, int(os.environ.setdefault("FIRST", str(dist.get_rank()))), group)
    return ranks


@on_ranks(4)
def test_subgroups(rank, size):
    for ranks in [0, 2], [1, 2, 3], [3]:
        group = dist.new_group(ranks)
        if rank in ranks:
            assert members_of(group) == ranks
            assert sley.distributed.communicator(group.group_name).size == len(ranks)
        else:
            with pytest.raises(ValueError, match="not a member"):
                sley.distributed.communicator(group)
    if rank >= 2:
        group = dist.new_group([2, 3], use_local_synchronization=True, pg_options={"threads": 3})
        assert members_of(group) == [2, 3]
        assert sley.distributed.communicator(group).threads == 3
        dist.destroy_process_group(group)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="PyTorch splits only groups on a GPU")
@on_ranks(4)
def test_split_group(rank, size):
    halves = [[0, 2], [1, 3]]
    half = dist.split_group(split_ranks=halves)
    assert members_of(half) == halves[rank % 2]
    some = dist.split_group(split_ranks=[[0, 1, 2]])
    assert members_of(some) == [0, 1, 2] if rank < 3 else some == dist.GroupMember.NON_GROUP_MEMBER


@needs_2_14
@on_ranks(2)
def test_watchers_of_the_dispatcher_see_an_all_reduce(rank, size):
    with torch.profiler.profile() as profile:
        dist.all_reduce(torch.ones(1))
    assert "c10d::allreduce_" in [event.name for event in profile.events()]
    seen = []
    dist.group.WORLD.register_pre_hook(1, seen.append)
    dist.all_reduce(torch.ones(1))
    assert len(seen) == 1


@needs_2_14
@on_ranks(2)
def test_under_the_debugging_wrapper(rank, size):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    group = dist.new_group()
    gc.collect()
    assert members_of(group) == [0, 1]
    assert sley.distributed.communicator(group).size == 2


@on_ranks(2, backend="gloo")
def test_beside_gloo(rank, size):
    assert members_of(dist.new_group(backend="sley")) == members_of() == [0, 1]
    with pytest.raises(ValueError, match='is "gloo", not "sley"'):
        sley.distributed.communicator()


@needs_2_14
@on_ranks(2, backend="cpu:sley,cuda:gloo")
def test_for_one_device_of_a_mixed_group(rank, size):
    assert members_of() == [0, 1]
    assert sley.distributed.communicator().info().operations == 3
    work = dist.barrier(async_op=True)
    while not work.is_completed():
        pass


@on_ranks(2)
def test_the_world_can_be_made_again_on_the_same_store(rank, size):
    store = dist.distributed_c10d._get_default_store()
    for _ in range(10):
        dist.destroy_process_group()
        dist.init_process_group("sley", store=store, rank=rank, world_size=size)
        assert members_of() == [0, 1]


@on_ranks(3)
def test_start_up_names_the_rank_that_does_not_come(rank, size):
    if rank == 0:
        with pytest.raises(BackendError, match="did not join within 1 s") as caught:
            dist.new_group(timeout=timedelta(seconds=1))
        assert caught.value.ranks == (1, 2)
    dist.barrier()


@needs_2_14
@on_ranks(4)
def test_survivors_shrink_and_go_on(rank, size):
    members_of()
    for victim, left in (0, [1, 2, 3]), (1, [1, 3]):
        dist.barrier()
        if dist.get_rank() == victim:
            die()
        with pytest.raises(BackendError) as caught:
            members_of()
        dist.shrink_group(list(caught.value.ranks))
        assert members_of() == left
        assert dist.group.WORLD.name() != "gloo"
    assert members_of(dist.new_group()) == [1, 3]
    if rank == 1:
        dist.send(torch.ones(1), group_dst=1)
    else:
        receive = dist.irecv(torch.zeros(1))
        receive.wait()
        assert receive._source_rank() == 0


@needs_2_14
@on_ranks(3)
def test_shrink_can_abort_what_waits_for_a_stalled_rank(rank, size):
    store = dist.distributed_c10d._get_default_store()
    members_of()
    if rank == 1:
        store.wait(["left 0", "left 2"])
        return
    stuck = dist.barrier(async_op=True)
    dist.shrink_group([1], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
    with pytest.raises(BackendError):
        stuck.wait()
    assert members_of() == [0, 2]
    store.set(f"left {rank}", "")


SCRIPT = """
import sys, torch, torch.distributed as dist
dist.init_process_group("sley")
tensor = torch.ones(3)
dist.all_reduce(tensor, async_op=True).get_future().wait()
print(f"sum {tensor.tolist()}\\n", end="")
"""


def test_torchrun_finds_it_with_no_import_and_it_ends_with_no_destroy(tmp_path):
    (script := tmp_path / "job.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", *launcher, "--nproc-per-node=2", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == ["sum [2.0, 2.0, 2.0]"] * 2
