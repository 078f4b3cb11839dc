"""Fitted models in one .npz file, without pickle. docs/saving.md gives the format."""

from prml_jax.storage.archive import FORMAT_VERSION
from prml_jax.storage.models import Saved, load, read, save

__all__ = ["FORMAT_VERSION", "Saved", "load", "read", "save"]
