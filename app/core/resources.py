"""The CPU count and the memory that this process may use, including the limits of its container."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def get_cpu_count(*, filesystem_root: Path = Path("/")) -> int:
    """Return the smaller of the CPU affinity and the cgroup CPU quota, rounded up to whole CPUs.

    Args:
        filesystem_root: The directory that contains `proc` and `sys`.
    """
    cpu_count = os.process_cpu_count() or 1
    for directory in _iterate_cgroup_directories(filesystem_root, "cpu"):
        # Both versions of cgroups state a quota and a period, in microseconds.
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cpu_count = min(cpu_count, math.ceil(quota / period))
    return cpu_count


def get_memory_limit_bytes(*, filesystem_root: Path = Path("/")) -> int:
    """Return the smaller of the physical memory and the cgroup memory limit.

    Args:
        filesystem_root: The directory that contains `proc` and `sys`.
    """
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for directory in _iterate_cgroup_directories(filesystem_root, "memory"):
        limits += _read_integers(directory, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def _iterate_cgroup_directories(filesystem_root: Path, controller: str) -> Iterator[Path]:
    """Yield the directory of the process's cgroup and of each ancestor, whose limits also apply."""
    for line in _read_text(filesystem_root / "proc/self/cgroup").splitlines():
        _, controllers, cgroup_path = line.split(":", 2)
        # The controller list is empty in version 2, which has a single hierarchy.
        if controllers and controller not in controllers.split(","):
            continue
        mount_directory = filesystem_root / "sys/fs/cgroup" / controllers
        relative_path = PurePosixPath(cgroup_path.lstrip("/"))
        for path in (relative_path, *relative_path.parents):
            yield mount_directory / path


def _read_integers(directory: Path, *file_names: str) -> list[int]:
    """Return the non-negative integers in these files. "max" and -1, which mean no limit, are skipped."""
    words = [word for name in file_names for word in _read_text(directory / name).split()]
    return [int(word) for word in words if word.isdecimal()]


def _read_text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
