"""What the library found and chose."""

import itertools
import os

from sley import _core


def kernel() -> str:
    """The family of kernels in use, such as "avx2"."""
    return _core.kernel()


def usable_cpus() -> int:
    """The CPUs that this thread can keep busy: its affinity mask, capped by its cgroup's quota."""
    return _core.usable_cpus()


def settings() -> dict[str, str]:
    """The value in force of every SLEY_* setting."""
    rows = itertools.takewhile(bool, map(_core.setting_at, itertools.count()))
    return {name: os.fsdecode(value) for name, value in filter(None, rows)}
