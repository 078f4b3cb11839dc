"""Floating point, linear algebra, loops and compilation. Nothing here knows a model."""
