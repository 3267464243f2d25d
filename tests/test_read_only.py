import numpy as np
from numba.core import caching

from wilks.linalg.jit import make_jit_decorator


def test_loop_compiles_where_no_cache_can_be_written(monkeypatch):
    def raise_permission_error(*arguments, **options):
        raise PermissionError

    def sum_values(values):
        return values[0] + values[1]

    monkeypatch.setattr(caching.os, "makedirs", raise_permission_error)
    kernel = make_jit_decorator()(sum_values)
    monkeypatch.undo()
    assert kernel(np.arange(2.0)) == 1
    assert kernel.stats.cache_path is None
