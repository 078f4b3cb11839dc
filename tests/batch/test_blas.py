from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401  (loads a BLAS)
from threadpoolctl import threadpool_info, threadpool_limits

from prml_jax.batch.blas import one_blas_thread


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


pytestmark = pytest.mark.skipif(threads() <= {1}, reason="BLAS has one thread anyway")


def test_overlapping_threads_leave_the_limit_as_they_found_it():
    before, first, second = threads(), one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert 1 in threads()
        other.submit(second.__exit__, None, None, None).result()
    assert threads() == before


def test_afterwards_another_thread_can_set_its_own_limit():
    def limited():
        with threadpool_limits(1):
            return threads()

    with one_blas_thread():
        pass
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() == {1}
