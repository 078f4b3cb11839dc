"""How much memory a device has, or on the host, how much this process may use."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

# By the controller named in /proc/self/cgroup, which is blank in version 2 of Linux's cgroups.
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def container_limits(root: Path = Path("/")) -> Iterator[int]:
    """The bytes allowed to this process's cgroup and to each one above it."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in LIMIT_FILES:
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                file = root / "sys/fs/cgroup" / controller / group / LIMIT_FILES[controller]
                if file.exists() and (text := file.read_text().strip()).isdigit():
                    yield int(text)


@functools.cache
def total_bytes(device: Any) -> int:
    own = (device.memory_stats() or {}).get("bytes_limit")
    return own or min([psutil.virtual_memory().total, *container_limits()])
