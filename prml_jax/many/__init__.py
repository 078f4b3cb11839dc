"""Work on many datasets at once: `fit_many`, `Fits`, `check_fit` and `cross_validate_rank`."""
