"""Thread limits: blocks of rows run in parallel, and BLAS on one thread.

NumPy and SciPy each bring a thread pool. On products as small as a block's, the two pools spin
against each other and make a fit several times slower. So while the package computes, BLAS has
one thread, and passes over the rows get as many as BLAS was allowed. That is the number which
threadpoolctl, OMP_NUM_THREADS and joblib's workers all set.

A limit is thread-local in MKL and under OpenMP, so every thread must set its own. In OpenBLAS with
pthreads it is process-wide, and threadpoolctl ignores all but the controlling thread. One rule
serves both: a thread restores exactly the limits that it lowered.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import reduce

import scipy.linalg  # noqa: F401  (the controller sees only libraries that are loaded)
from threadpoolctl import get_cached_controller

MIN_BLOCKS_PER_THREAD = 4
"""With fewer, starting threads costs more than it saves."""

MAX_THREADS = 8
"""The Python between a block's kernels holds the GIL, so more would only wait."""

current_call: ContextVar[object] = ContextVar("current_call", default=None)
"""The identity of the outermost call under way, for checks that are made once in each."""

_thread_budget = ContextVar("thread_budget", default=0)
"""The threads that a pass may use; 0 if this call does not control the BLAS limit."""

_active_threads: set[int] = set()
_limit_lock = threading.Lock()


@contextmanager
def _lower_blas_limits() -> Iterator[int]:
    """Lower each BLAS limit to 1. Yield the smallest previous limit, or 0 if one is ignored."""
    controller, previous_limits = get_cached_controller(), []
    with ExitStack() as limiters:
        with _limit_lock:
            for library in controller.select(user_api="blas").lib_controllers:
                previous_limits.append(library.num_threads or 1)
                if previous_limits[-1] > 1:
                    limiter = controller.select(filepath=library.filepath).limit(limits=1)
                    if library.num_threads == 1:
                        # Its __exit__ also releases the controlling thread.
                        limiters.enter_context(limiter)
                    else:
                        previous_limits[-1] = 0
        yield min(previous_limits, default=1)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread; usable as a decorator, nested, and from several threads."""
    thread_id = threading.get_ident()
    if thread_id in _active_threads:
        yield
        return
    _active_threads.add(thread_id)
    try:
        with (
            current_call.set(object()),
            _lower_blas_limits() as limit,
            _thread_budget.set(limit if len(_active_threads) == 1 else 0),
        ):
            yield
    finally:
        _active_threads.remove(thread_id)


def map_reduce[Result, Part](
    add: Callable[[Result, Result], Result],
    function: Callable[[Part], Result],
    parts: Iterable[Part],
) -> Result:
    """The function's results added in the parts' order, computed on threads where that pays."""
    count = len(parts) if isinstance(parts, Sized) else 0
    threads = min(_thread_budget.get(), count // MIN_BLOCKS_PER_THREAD, MAX_THREADS)
    # A caller who runs fits on threads, or a pass within a pass, has the cores already.
    if threads < 2 or len(_active_threads) > 1:
        # An overlapping call may have restored the process-wide limit since this one began.
        with nullcontext() if _thread_budget.get() else _lower_blas_limits():
            return reduce(add, map(function, parts))
    reduction, context = _ParallelReduction(add, function, parts), copy_context()
    context.run(_thread_budget.set, 1)
    # The caller works too. Were it to hand out parts, each would cost two sleeps and wakings.
    with ThreadPoolExecutor(threads - 1) as pool:
        try:
            for _ in range(threads - 1):
                pool.submit(context.copy().run, _lower_blas_limits()(reduction.run))
            context.run(reduction.run)
        finally:
            reduction.stopped = True
    return reduction.get_result()


class _ParallelReduction[Part, Result]:
    """Parts that each thread takes in turn. Whoever fills a gap adds up the results behind it."""

    def __init__(
        self,
        add: Callable[[Result, Result], Result],
        function: Callable[[Part], Result],
        parts: Iterable[Part],
    ) -> None:
        self.add, self.function, self.parts = add, function, enumerate(parts)
        self.lock = threading.Lock()
        self.stopped = False
        self.reduced_count = 0
        self.total: Result
        self.pending: dict[int, Result] = {}
        self.failures: dict[int, BaseException] = {}

    def run(self) -> None:
        while not self.stopped and (item := self._take_next()):
            index, part = item
            try:
                self._submit_result(index, self.function(part))
            except BaseException as failure:
                self.failures[index], self.stopped = failure, True

    def get_result(self) -> Result:
        """The sum, or the error that one thread would have met first."""
        if self.failures:
            raise self.failures[min(self.failures)]
        return self.total

    def _take_next(self) -> tuple[int, Part] | None:
        with self.lock:
            return next(self.parts, None)

    def _submit_result(self, index: int, result: Result) -> None:
        with self.lock:
            self.pending[index] = result
            while self.reduced_count in self.pending:
                ready = self.pending.pop(self.reduced_count)
                self.total = self.add(self.total, ready) if self.reduced_count else ready
                self.reduced_count += 1
