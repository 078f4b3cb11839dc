"""Probabilistic PCA and the relevance vector machine, batched and checked by autodiff."""
