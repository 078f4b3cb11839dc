"""Shortening the start of a process that runs one command."""

import gc
import importlib
import sys
from types import ModuleType
from typing import Any


class Deferred(ModuleType):
    """Stands in `sys.modules` for a module until something in it is used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__path__", "__all__"):
            raise AttributeError(name)  # `inspect` asks every module for its file
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def hasten() -> None:
    # scikit-learn imports scipy.stats, a fifth of all the import time, for functions unused here.
    sys.modules.setdefault("scipy.stats", Deferred("scipy.stats"))
    # Imports and tracing make lasting objects, which the collector would visit again and again.
    gc.set_threshold(1_000_000)
