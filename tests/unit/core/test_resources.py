"""CPU and memory limits, read from a mock of /proc and /sys."""

import os

import pytest

from app.core.resources import get_cpu_count, get_memory_limit_bytes


def make_filesystem(root, cgroup_line, cgroup_files):
    files = {"proc/self/cgroup": cgroup_line} | {f"sys/fs/cgroup/{name}": text for name, text in cgroup_files.items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("cgroup_line", "cgroup_files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "9900000 100000"}, 16),
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000"}, 1),
        ("1:cpu,cpuacct:/host", {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_get_cpu_count_is_minimum_of_affinity_and_quota(tmp_path, monkeypatch, cgroup_line, cgroup_files, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    assert get_cpu_count(filesystem_root=make_filesystem(tmp_path, cgroup_line, cgroup_files)) == expected


@pytest.mark.parametrize(
    ("cgroup_line", "cgroup_files"),
    [
        ("0::/pod/app", {"pod/memory.max": "4096", "pod/app/memory.max": "max"}),
        ("4:memory:/app", {"memory/app/memory.limit_in_bytes": "4096", "memory/memory.limit_in_bytes": str(2**63)}),
    ],
)
def test_get_memory_limit_bytes_with_cgroup_returns_smallest_limit(tmp_path, cgroup_line, cgroup_files):
    assert get_memory_limit_bytes(filesystem_root=make_filesystem(tmp_path, cgroup_line, cgroup_files)) == 4096


def test_get_memory_limit_bytes_without_cgroups_returns_physical_memory(tmp_path):
    assert get_memory_limit_bytes(filesystem_root=tmp_path) == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
