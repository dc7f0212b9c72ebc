"""How much of the machine this process may use."""

from __future__ import annotations

import contextlib
import os


def usable_memory(cgroup: str = "/sys/fs/cgroup") -> int:
    """The machine's memory, or the container's: past that the kernel kills without a word."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError), open(f"{cgroup}/{name}") as file:
            sizes.append(int(file.read()))
    return min(sizes)


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
