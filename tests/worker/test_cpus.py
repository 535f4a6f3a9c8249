import pytest

from tokenmill_worker import cpus


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, [2.5]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/pod/app", {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "50000 100000"}, [0.5]),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "300\n", "cpu/cpu.cfs_period_us": "100"}, [3]),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
        ("0::/", {}, []),
    ],
)
def test_quotas_of_both_cgroup_versions(tmp_path, membership, files, quotas):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cpus.cpu_quotas(tmp_path, tmp_path / "cgroup")) == quotas


def test_half_a_core_is_one_worker(monkeypatch):
    monkeypatch.setattr(cpus, "cpu_quotas", lambda: [8.0, 0.5])
    assert cpus.usable_cores() == 1


def test_memory_limits_of_both_cgroup_versions(tmp_path):
    files = {"pod/memory.max": "4096\n", "pod/app/memory.max": "max\n", "memory/old/memory.limit_in_bytes": "512\n"}
    for name, text in (files | {"cgroup": "0::/pod/app\n4:memory:/old"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cpus.memory_limits(tmp_path, tmp_path / "cgroup")) == [4096, 512]


def test_memory_kills_are_those_of_the_nearest_group_that_counts_them(tmp_path):
    files = {
        "node/memory.events": "oom 9\noom_kill 9\n",
        "node/job/memory.events": "oom 3\noom_kill 2\noom_group_kill 0\n",
        "memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 5\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for membership, kills in [("0::/node/job/step", 2), ("5:cpu:/node\n4:memory:/docker/abc", 5), ("", 0)]:
        (tmp_path / "cgroup").write_text(membership)
        assert cpus.memory_kills(tmp_path, tmp_path / "cgroup") == kills
