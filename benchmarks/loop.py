"""Fit 200 data sets with upper limits in one process, and count the programs that they need.

    python benchmarks/loop.py [OBJECT_COUNT ...]

The hosts of the brightest quasars become limits, so each data set has its own number of them.
"""

import resource
import sys
import time

import jax
import numpy as np

import jaxsel

DATA_SET_COUNT = 200


def fit_data_sets(object_count):
    mocks = jaxsel.load("mocks", changes={"mock.size": object_count, "fit.calibrate": False})
    for index in range(DATA_SET_COUNT):
        rows = mocks.mock(realisation=index)
        limit = 10.1 + 0.6 * (rows["log_lbol"] - 45.3)
        rows |= {"host_is_limit": rows["log_host"] < limit, "log_host": np.maximum(rows["log_host"], limit)}
        jaxsel.Analysis(mocks.setup, rows).fit()


def main():
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    for object_count in map(int, sys.argv[1:] or (30, 100, 400)):
        events.clear()
        start = time.perf_counter()
        fit_data_sets(object_count)
        print(
            f"{object_count} objects: {time.perf_counter() - start:.0f} s, "
            f"{sum('backend_compile' in event for event in events)} compilations, "
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB so far",
            flush=True,
        )


if __name__ == "__main__":
    main()
