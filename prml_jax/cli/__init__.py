"""The command line. Nothing heavy is imported until a command runs."""

from prml_jax.cli.process import main, run

__all__ = ["main", "run"]
