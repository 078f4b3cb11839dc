"""JAX's compile cache, in a private folder: whoever can write there can run code as the user."""

import os
import re
import stat
from pathlib import Path

from prml_jax.cli.messages import say

VARIABLE = "JAX_COMPILATION_CACHE_DIR"
UNREADABLE = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


def enable() -> None:
    """Call before JAX is imported. A folder that the user gave JAX is left as their choice."""
    if VARIABLE not in os.environ and os.name == "posix":
        try:
            os.environ[VARIABLE] = str(private_folder())
        except (OSError, RuntimeError) as error:  # the latter when there is no home folder
            say(f"warning: compiled programs will not be kept: {error}")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def private_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    base = base if base.is_absolute() else Path.home() / ".cache"
    base.mkdir(0o700, parents=True, exist_ok=True)
    folder = base.resolve() / "prml-jax"
    folder.mkdir(0o700, exist_ok=True)
    own = folder.lstat()
    if not stat.S_ISDIR(own.st_mode) or own.st_uid != os.geteuid() or own.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a folder of yours with mode 700; remove it")
    for parent in filter(_others_can_replace_entries, folder.parents):
        raise PermissionError(f"others can write to {parent}; set XDG_CACHE_HOME elsewhere")
    return folder


def _others_can_replace_entries(folder: Path) -> bool:
    status = folder.stat()
    # Many systems give each user a group of their own, and let it write by default.
    writers = stat.S_IWOTH if status.st_gid == os.getegid() else stat.S_IWOTH | stat.S_IWGRP
    shared = status.st_mode & writers and not status.st_mode & stat.S_ISVTX
    return bool(shared) or status.st_uid not in (0, os.geteuid())


def repair(warning: str) -> bool:
    """Drop the entries that JAX warns it cannot read, since it never overwrites one.

    The warning comes before the compilation, so the same run stores a sound entry.
    """
    if not (match := re.match(UNREADABLE, warning)) or VARIABLE not in os.environ:
        return False
    for entry in Path(os.environ[VARIABLE]).glob(f"{match[1]}-*-cache"):
        entry.unlink(missing_ok=True)
    return True
