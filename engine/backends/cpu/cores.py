"""The cores that are worth using, and their caches."""

import math
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MOST_BY_DEFAULT = 16
"""Beyond this, one picture's layers are too small to share out."""


class Cores(NamedTuple):
    threads: int
    big: frozenset[int] | None = None
    """The processors to keep to, where some that are allowed are little."""
    caches: tuple[int, ...] = ()
    """Bytes of data cache at the first two levels, where the system tells."""


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def usable_cores() -> Cores:
    if sys.platform == "linux":
        return linux_cores(os.sched_getaffinity(0), Path("/"))
    count = os.cpu_count() or 1
    if sys.platform == "darwin":
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            count = int(subprocess.check_output(["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]))
    return Cores(min(count, _MOST_BY_DEFAULT))


def linux_cores(allowed: set[int], root: Path) -> Cores:
    """One thread for each big, physical core that the affinity and the container's quota allow."""
    folders = {cpu: root / f"sys/devices/system/cpu/cpu{cpu}" for cpu in sorted(allowed)}
    capacities = {cpu: int(_read(folder / "cpu_capacity") or 1024) for cpu, folder in folders.items()}
    # Of three sizes of core, the middle one is big too; of two, little ones have under two thirds of the capacity.
    least = min(capacities.values())
    big = [cpu for cpu in folders if capacities[cpu] > least or 3 * least > 2 * max(capacities.values())]
    physical = {_read(folders[cpu] / "topology/thread_siblings_list") or str(cpu) for cpu in big}
    sizes = {
        _read(index / "level"): _read(index / "size")
        for index in (folders[big[0]] / "cache").glob("index*")
        if _read(index / "type") != "Instruction"
    }
    known = [sizes.get(level, "") for level in "12"]
    caches = tuple(1024 * int(size[:-1]) for size in known) if all(size.endswith("K") for size in known) else ()
    count = min(len(physical), _quota(root), _MOST_BY_DEFAULT)
    return Cores(count, frozenset(big) if len(big) < len(allowed) else None, caches)


def _quota(root: Path) -> int:
    """Whole cores that the process's control groups allow, of version 1 or 2."""
    mount, limits = root / "sys/fs/cgroup", [_MOST_BY_DEFAULT]
    for line in _read(root / "proc/self/cgroup").splitlines() or ["0::/"]:
        own = Path(line.split(":", 2)[-1].lstrip("/"))
        for group in (own, *own.parents):
            old = (_read(mount / "cpu" / group / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
            fields = _read(mount / group / "cpu.max").split() or list(old)
            if all(field.isdigit() for field in fields):
                limits.append(max(1, math.floor(int(fields[0]) / int(fields[1]))))
    return min(limits)
