from types import SimpleNamespace

import psutil
import pytest

import varinf as vi
from varinf._base import memory
from varinf._base.cgroups import limited_groups

GB = 10**9
UNLIMITED = 9223372036854771712
V1_MOUNTS = (
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n"
    "40 36 0:36 {} /sys/fs/cgroup/memory rw shared:9 - cgroup cgroup rw,memory\n"
    "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"
)
V2_MOUNTS = "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"


@pytest.fixture
def free(tmp_path, monkeypatch):
    """The GB that are free on a machine of 100, given its groups' files."""

    def measure(membership, mounts, files):
        tree = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
        tree |= {"proc/self/cgroup": membership, "proc/self/mountinfo": mounts}
        for name, content in tree.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        monkeypatch.setattr(memory, "_limited_groups", lambda: limited_groups(tmp_path))
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
        return round(memory.allowance() / 0.7 / GB, 6)

    return measure


def test_a_slurm_job_under_version_1(free):
    files = {
        "memory/memory.limit_in_bytes": UNLIMITED,
        "memory/slurm/job_7/memory.limit_in_bytes": 8 * GB,
        "memory/slurm/job_7/memory.usage_in_bytes": 5 * GB,
        "memory/slurm/job_7/memory.stat": f"inactive_file 0\ntotal_inactive_file {2 * GB}",
        "memory/slurm/job_7/step_0/memory.limit_in_bytes": UNLIMITED,
        "memory/slurm/job_8/memory.limit_in_bytes": GB,
    }
    assert free("4:memory:/slurm/job_7/step_0\n1:cpu:/\n0::/", V1_MOUNTS.format("/"), files) == 5
    with pytest.raises(vi.TooLargeError, match=r"may take 3\.5 GB"):
        memory.require(4 * GB, "the job")


@pytest.mark.parametrize(("job_usage", "expected"), [(2, 3), (7, 1), (9, 0)])
def test_the_fullest_of_nested_groups_decides_under_version_2(free, job_usage, expected):
    files = {
        "job/memory.max": 8 * GB,
        "job/memory.current": job_usage * GB,
        "job/step/memory.max": 4 * GB,
        "job/step/memory.current": 2 * GB,
        "job/step/memory.stat": f"anon {GB}\nactive_file {GB}",
        "job/step/task/memory.max": "max",
    }
    assert free("0::/job/step/task", V2_MOUNTS, files) == expected


def test_a_container_that_sees_only_its_own_group(free):
    assert free("0::/", V2_MOUNTS, {"memory.max": 2 * GB, "memory.current": GB}) == 1
    files = {
        "memory/memory.limit_in_bytes": UNLIMITED,
        "memory/memory.stat": f"hierarchical_memory_limit {3 * GB}",
    }
    assert free("4:memory:/docker/abc", V1_MOUNTS.format("/docker/abc"), files) == 3


def test_without_a_limit_the_machine_decides(free, tmp_path):
    assert limited_groups(tmp_path) == []
    assert free("0::/user", V2_MOUNTS, {"user/memory.max": "max"}) == 100
