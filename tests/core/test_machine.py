"""The limits that a container sets, read from copies of its files."""

import math
from unittest import mock

import pytest

from bncount.core import machine, parallel


def write_cgroups(root, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "1000\n"}, 1000),
        ("0::/a/b", {"a/b/memory.max": "max\n", "a/memory.max": "2000\n"}, 2000),
        ("4:memory:/host/c\n1:cpu:/\n0::/", {"memory/memory.limit_in_bytes": "3000\n"}, 3000),
        ("4:memory:/c", {"memory/c/memory.limit_in_bytes": "4000\n"}, 4000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 4096**2),
        (None, {}, 4096**2),
    ],
)
def test_memory_is_the_least_of_the_machine_s_and_the_cgroups(tmp_path, groups, files, expected):
    write_cgroups(tmp_path, groups, files)
    with mock.patch("os.sysconf", return_value=4096, create=True):
        assert machine.memory_limit(tmp_path) == expected


def version_1(quota):
    return {"cpu/cpu.cfs_quota_us": f"{quota}\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, 2.5),
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "50000 100000\n"}, 0.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("3:cpu,cpuacct:/host/c\n2:cpuset:/", version_1(400000), 4),
        ("3:cpu,cpuacct:/", version_1(-1), math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_cpu_quota(tmp_path, groups, files, expected):
    write_cgroups(tmp_path, groups, files)
    assert machine.cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("quota", "expected"), [(0.5, 1), (2.5, 3), (100, 64), (math.inf, 64)])
def test_work_is_shared_among_the_cores_that_the_quota_pays_for(monkeypatch, quota, expected):
    monkeypatch.setattr(machine, "affinity", lambda: frozenset(range(64)))
    monkeypatch.setattr(machine, "cpu_quota", lambda: quota)
    assert parallel.core_count() == expected
