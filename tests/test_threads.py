"""Threads within a pass: the same answers, and never more threads than the caller allows."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from simulated import simulate_data
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import wilks
from wilks.parallel.passes import sum_over_blocks
from wilks.parallel.threads import limit_blas_threads


def collect_thread_ids(expected_count=1):
    """Return the threads that a pass runs on or starts. Blocks run `expected_count` at a time."""
    barrier, existing = threading.Barrier(expected_count, timeout=60), set(threading.enumerate())

    def get_thread_ids(_):
        barrier.wait()
        started = set(threading.enumerate()) - existing
        return [threading.get_ident(), *(thread.ident for thread in started)]

    return set(sum_over_blocks(get_thread_ids, range(16)))


@pytest.mark.parametrize("limit", [1, 2])
def test_pass_takes_the_threads_that_blas_was_allowed_and_restores_the_limit(limit):
    with threadpool_limits(limit):
        with limit_blas_threads():
            assert len(collect_thread_ids(limit)) == limit
        assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {limit}


def test_fits_on_the_callers_threads_start_none_of_their_own():
    barrier = threading.Barrier(2)

    @limit_blas_threads()
    def run_task(_):
        barrier.wait()
        is_single_threaded = collect_thread_ids() == {threading.get_ident()}
        barrier.wait()
        return is_single_threaded

    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        assert all(pool.map(run_task, range(2)))


def test_interrupted_pass_stops_within_a_few_blocks():
    started = []

    def process_block(number):
        started.append(number)
        if number == 3:
            raise KeyboardInterrupt
        return number

    with threadpool_limits(2), limit_blas_threads(), pytest.raises(KeyboardInterrupt):
        sum_over_blocks(process_block, range(1000))
    assert len(started) < 12


@pytest.mark.parametrize("cluster", [None, "school"])
def test_results_are_identical_for_any_thread_count(cluster):
    data = simulate_data("binomial", rows=300_000)

    def compute_table(limit):
        with threadpool_limits(limit):
            return wilks.fit(
                "y ~ x + site + s(dose)", data, family="binomial", cluster=cluster
            ).table()

    pd.testing.assert_frame_equal(compute_table(2), compute_table(1), check_exact=True)


def get_blas_limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("caller_controls", [False, True])
def test_overlapping_calls_restore_the_limit(exit_order, caller_controls):
    calls = [limit_blas_threads(), limit_blas_threads()]
    with threadpool_limits(2), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        workers = [first, second]
        if not caller_controls:
            OpenBLASController.clear_controlling_thread()
        for worker, call in zip(workers, calls, strict=True):
            worker.submit(call.__enter__).result()
        workers[exit_order[0]].submit(calls[exit_order[0]].__exit__, None, None, None).result()
        last_worker = workers[exit_order[1]]
        in_pass = last_worker.submit(
            sum_over_blocks, lambda _: [*get_blas_limits()], range(1)
        ).result()
        last_worker.submit(calls[exit_order[1]].__exit__, None, None, None).result()
        assert get_blas_limits() == {2}
    assert caller_controls or in_pass == [1]


def test_call_that_outlives_the_controlling_call_does_not_restore_its_limit():
    call = limit_blas_threads()
    with threadpool_limits(2), ThreadPoolExecutor(1) as worker:
        with limit_blas_threads():
            worker.submit(call.__enter__).result()
        worker.submit(call.__exit__, None, None, None).result()
        assert get_blas_limits() == {2}


def test_thread_local_limit_is_set_in_every_thread_of_a_pass(monkeypatch):
    limits = threading.local()
    monkeypatch.setattr(
        OpenBLASController, "get_num_threads", lambda self: vars(limits).get(self.filepath, 2)
    )
    monkeypatch.setattr(
        OpenBLASController,
        "set_num_threads",
        lambda self, count: vars(limits).update({self.filepath: count}),
    )
    barrier = threading.Barrier(2, timeout=10)

    def read_limits(_):
        barrier.wait()
        return [*get_blas_limits()]

    with limit_blas_threads():
        assert set(sum_over_blocks(read_limits, range(8))) == {1}
    assert get_blas_limits() == {2}
