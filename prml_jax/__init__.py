"""Probabilistic PCA and the relevance vector machine, batched and checked by autodiff."""

import lazy_loader

# The names in __init__.pyi load on first use, so that the pure functions need no scikit-learn, and
# `prml-jax --help` no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
