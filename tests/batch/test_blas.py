import numpy as np  # noqa: F401  (loads a BLAS)
from threadpoolctl import threadpool_info, threadpool_limits

from prml_jax.batch.blas import one_blas_thread


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_users_leave_the_limit_as_they_found_it():
    with threadpool_limits(2):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in threads()
        second.__exit__(None, None, None)
        assert threads() == {2}
