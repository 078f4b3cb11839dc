"""The hardware and versions that a figure was measured on."""

import platform
import re
from importlib import metadata
from pathlib import Path

import joblib


def describe():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "cpu": model[1] if model else platform.processor(),
        "cores": joblib.cpu_count(),
        "python": platform.python_version(),
        "jax": metadata.version("jax"),
    }
