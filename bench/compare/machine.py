"""What the comparisons need to know about this machine."""

import os
from pathlib import Path

from compare import BenchError

CPUS = Path("/sys/devices/system/cpu")


def cpu_model() -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    fields = {key.strip(): text.strip() for key, _, text in (x.partition(":") for x in lines)}
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def two_cores() -> list[int]:
    """The first two usable CPUs, on different cores if there are such."""
    usable = sorted(os.sched_getaffinity(0))
    cores: dict[str, int] = {}
    for cpu in usable:
        siblings = CPUS / f"cpu{cpu}/topology/thread_siblings_list"
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    if len(usable) < 2:
        raise BenchError("the comparisons need two CPUs, and this process may use only one")
    return (list(cores.values()) if len(cores) > 1 else usable)[:2]


def last_level_cache_bytes(cpu: int) -> int:
    """As the kernel reports it; 0 if it does not."""
    sizes = (CPUS / f"cpu{cpu}/cache").glob("index*/size")
    return 1024 * max((int(size.read_text().strip().rstrip("K")) for size in sizes), default=0)
