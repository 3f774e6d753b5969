"""Which cores are used, on made-up `/sys` and `/proc` trees."""

import os
import subprocess
import sys

import pytest

from engine.backends.cores import linux_cores


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def each(name, values):
    return {f"sys/devices/system/cpu/cpu{cpu}/{name}": value for cpu, value in enumerate(values)}


@pytest.mark.parametrize(
    ("capacities", "allowed", "threads", "big"),
    [
        pytest.param([1024] * 4, range(4), 4, None, id="Raspberry Pi 5"),
        pytest.param([414] * 4 + [1024] * 4, range(8), 4, {4, 5, 6, 7}, id="RK3588"),
        pytest.param([381] * 4 + [1024] * 2, range(6), 2, {4, 5}, id="RK3399"),
        pytest.param([397] * 4 + [1024, 1024, 1002, 1002], range(8), 4, {4, 5, 6, 7}, id="two big clusters"),
        pytest.param([280] * 4 + [855] * 3 + [1024], range(8), 4, {4, 5, 6, 7}, id="three sizes"),
        pytest.param([405, 405, 414, 414, 1024, 1024], range(6), 2, {4, 5}, id="two little clusters"),
        pytest.param([984] * 2 + [1024] * 2, range(4), 4, None, id="nearly equal"),
        pytest.param([414] * 4 + [1024] * 4, range(4), 4, None, id="kept to the little"),
        pytest.param([414] * 4 + [1024] * 4, range(2, 6), 2, {4, 5}, id="kept to some of each"),
        pytest.param([1024] * 64, range(64), 16, None, id="server"),
    ],
)
def test_only_big_cores_are_used(tmp_path, capacities, allowed, threads, big):
    cores = linux_cores(set(allowed), write(tmp_path, each("cpu_capacity", capacities)))
    assert (cores.threads, cores.big) == (threads, big)


@pytest.mark.parametrize(("allowed", "threads"), [({0, 1, 2, 3}, 2), ({0, 2}, 1), ({0, 1}, 2)])
def test_hyperthreads_count_once(tmp_path, allowed, threads):
    write(tmp_path, each("topology/thread_siblings_list", ["0,2", "1,3", "0,2", "1,3"]))
    assert linux_cores(allowed, tmp_path).threads == threads


def old(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "1200000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000", "c/cpu.max": "1 100000"}, 3),
        ("0::/a:b", {"a:b/cpu.max": "300000 100000"}, 3),
        ("4:cpu,cpuacct:/", old("cpu", -1), 8),
        ("4:cpu,cpuacct:/docker/1", old("cpu", 200000), 2),
        ("5:memory:/c\n4:cpu,cpuacct:/a/b", old("cpu/a", 400000) | old("cpu/a/b", -1) | old("cpu/c", 1000), 4),
        ("4:cpu,cpuacct:/", old("cpu,cpuacct", 200000), 2),
        ("", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "200000"}, 8),
    ],
)
def test_a_quota_limits_the_threads(tmp_path, groups, files, threads):
    write(tmp_path, {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()})
    assert linux_cores(set(range(8)), tmp_path).threads == threads


def test_the_caches_are_those_of_a_big_core(tmp_path):
    files = each("cpu_capacity", [400, 1024])
    levels = [(1, "Data", ["32K", "64K"]), (1, "Instruction", ["8K"] * 2), (2, "Unified", ["128K", "512K"])]
    for index, (level, kind, sizes) in enumerate(levels):
        for name, values in (("level", [level] * 2), ("type", [kind] * 2), ("size", sizes)):
            files |= each(f"cache/index{index}/{name}", values)
    assert linux_cores({0, 1}, write(tmp_path, files)).caches == (64 * 1024, 512 * 1024)


@pytest.mark.parametrize("size", ["0K", "", "K"])
def test_a_system_that_tells_nothing_useful_gives_every_allowed_core(tmp_path, size):
    files = each("cpu_capacity", [0, 0, 0])
    for level in (1, 2):
        files |= each(f"cache/index{level}/level", [level]) | each(f"cache/index{level}/size", [size])
    assert linux_cores({0, 1, 2}, write(tmp_path, files)) == (3, None, ())


@pytest.mark.skipif(sys.platform != "linux", reason="affinity is Linux's")
def test_the_real_affinity_is_respected():
    script = f"import os, engine; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]);"
    script += "print(engine.backends.backend('cpu').devices()[0].name)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith(", 1 thread\n")
