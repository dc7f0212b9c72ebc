"""How much of the machine this process may use."""

from __future__ import annotations

import contextlib
import os


def usable_memory(cgroup: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """The machine's memory, or the job's limit: past that the kernel kills without a word.

    A container's limit is at the top of its cgroups. Slurm and systemd set theirs further down.
    """
    groups = {"": "/", "memory": "/"}  # by controller; version 2 of cgroups names none
    with contextlib.suppress(OSError, ValueError), open(membership) as lines:
        for line in lines:
            _, controllers, path = line.rstrip("\n").split(":", 2)
            groups.update({name: path for name in controllers.split(",") if name in groups})
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for controller, path in groups.items():
        name = "memory.limit_in_bytes" if controller else "memory.max"
        folders = path.strip("/").split("/")
        for depth in range(len(folders) + 1):
            limit = os.path.join(cgroup, controller, *folders[:depth], name)
            with contextlib.suppress(OSError, ValueError), open(limit) as file:
                sizes.append(int(file.read()))
    return min(sizes)


def count_cores(pid: int = 0) -> int:
    """Those that a process may run on; by default, this one."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    try:
        return len(os.sched_getaffinity(pid))
    except OSError:  # It has ended, or is out of sight.
        return 1
