"""Other people's launchers find the root with no help, and give the bits of one host."""

import os
import shutil
from pathlib import Path

import pytest
from hosts import (
    DIGEST,
    LAYOUTS,
    REAL,
    REMOTE_SHELL,
    ROOT,
    error,
    expected,
    needs_real_hosts,
    output,
    sums,
)

layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def installed(name):
    torch = Path(__file__).parents[2] / "build/torch/bin"  # of `make torch-env`
    path = shutil.which(name, path=f"{os.environ['PATH']}:{torch}")
    return path or pytest.skip(f"{name} is not installed")


def slots(layout):
    if not REAL:
        return f"localhost:{len(layout)}"
    return ",".join(f"host{host}:{layout.count(host)}" for host in sorted(set(layout)))


@layouts
def test_torchrun(cluster, layout):
    cluster.layout = layout
    nodes = max(layout) + 1
    common = f"--nnodes {nodes} --master-addr {ROOT} --master-port {cluster.port} --no-python"
    agents = [
        cluster.start(
            node,
            installed("torchrun"),
            *f"--node-rank {node} --nproc-per-node {layout.count(node)} {common}".split(),
            DIGEST,
        )
        for node in range(nodes)
    ]
    assert output(*agents) == expected(layout)


def open_mpi(hosts):
    flags = "--allow-run-as-root --bind-to none --mca plm_rsh_no_tree_spawn 1 --mca plm_rsh_agent"
    return [installed("mpirun.openmpi"), *flags.split(), REMOTE_SHELL, "--host", hosts]


def mpich(hosts):
    shell = ["-launcher", "ssh", "-launcher-exec", REMOTE_SHELL]
    return [installed("mpirun.mpich"), *shell, "-hosts", hosts]


@layouts
@pytest.mark.parametrize("mpirun", [open_mpi, mpich])
def test_mpirun(cluster, mpirun, layout):
    cluster.layout = layout
    job = cluster.start(0, *mpirun(slots(layout)), "-n", 4, DIGEST)
    assert output(job) == expected(layout)


@needs_real_hosts
@pytest.mark.parametrize("mpirun", [open_mpi, mpich])
def test_mpirun_on_a_login_node_is_told_what_to_pass(cluster, mpirun):
    command = [*mpirun(slots([1, 2])), "-n", 2]
    assert "SLEY_ROOT=host1" in error(cluster.start(0, *command, DIGEST, "sum", SLEY_TIMEOUT=2))
    job = cluster.start(0, *command, "env", "SLEY_ROOT=host1", DIGEST, "sum")
    assert output(job) == sums([1, 2])


SLURM_CONF = """
ClusterName=test
SlurmctldHost=host0
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1
StateSaveLocation={0}/state
SlurmctldPidFile={0}/controller.pid
SlurmdSpoolDir={0}/%n
SlurmdPidFile={0}/%n.pid
SlurmdParameters=config_overrides
NodeName=host[0-3] CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""


@needs_real_hosts
def test_srun(cluster, monkeypatch):
    srun = installed("srun")
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("Slurm's daemons need the real root")
    Path("slurm.conf").write_text(SLURM_CONF.format(Path.cwd()))
    Path("cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # which needs no cgroups to load
    monkeypatch.setenv("SLURM_CONF", str(Path("slurm.conf").resolve()))
    cluster.start(0, installed("slurmctld"), "-D", "-c")
    for host in range(4):
        cluster.start(host, installed("slurmd"), "-D")
    for flags, layout in [
        ("-w host[1-2] --ntasks-per-node 2", [1, 1, 2, 2]),
        ("-w host[0,3] -m plane=3", [0, 0, 0, 3]),
        ("-N 4 --mpi=pmi2", [0, 1, 2, 3]),
        ("-w host[2-3] -m cyclic --ntasks-per-node 2", [2, 3, 2, 3]),
    ]:
        assert output(cluster.start(0, srun, "-n", 4, *flags.split(), DIGEST)) == expected(layout)


STEP = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_LOCAL_SIZE": 1}


@needs_real_hosts
@pytest.mark.parametrize(
    ("variables", "first"),
    [
        ({**STEP, "SLURM_STEP_NODELIST": "gpu-a,gpu-b"}, "gpu-a"),
        ({**STEP, "SLURM_STEP_NODELIST": "n[007,009-012],login"}, "n007"),
        ({**STEP, "SLURM_STEP_NODELIST": "rack[2-3]-n[10-11].ib"}, "rack2-n10.ib"),
        ({**OPEN_MPI, "PMIX_NAMESPACE": "prterun-log-in-4711@1"}, "log-in"),
        ({**OPEN_MPI, "OMPI_MCA_orte_hnp_uri": "7.0;tcp://10.77.0.4,10.77.0.3:5"}, "10.77.0.4"),
    ],
)
def test_the_first_host_is_read_from_a_launchers_variables(cluster, variables, first):
    assert f"launched from {first}, " in error(cluster.start(0, DIGEST, **variables))


def test_a_launcher_that_names_no_host_is_told_what_to_pass(cluster):
    rank = cluster.start(0, DIGEST, PMI_RANK=1, PMI_SIZE=2, MPI_LOCALNRANKS=1)
    assert "give every rank SLEY_ROOT" in error(rank)
