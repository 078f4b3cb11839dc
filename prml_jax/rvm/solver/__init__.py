"""The fast sequential solver (PRML 7.2.2). docs/architecture.md follows a fit through it."""

from typing import Literal

Solver = Literal["sequential", "mackay", "em"]
