import threading
import warnings

import joblib

import wilks


def test_replicates_on_threads_count_their_own_warnings():
    barrier, filters = threading.Barrier(2, timeout=60), list(warnings.filters)

    def analyse(value):
        barrier.wait()
        if value > 0:
            warnings.warn("positive", stacklevel=1)
        barrier.wait()
        return value

    with joblib.parallel_config("threading", n_jobs=2):
        study = wilks.study.run(lambda rng: rng.normal(), analyse, reps=20)
    assert f"* {(study.replicates['estimate'] > 0).sum()} gave a warning." in str(study)
    assert warnings.filters == filters
