"""Measure the slope of a plain regression with a skewed x, under one Gaussian and under the default mixture.

    python benchmarks/mixture.py [--mocks N]

The true slope is 1.5.
"""

import argparse

import numpy as np

import jaxsel

POINT_COUNT, SLOPE, SCATTER, Y_ERROR = 250, 1.5, 0.3, 0.2
QUICK_FIT = {"fit": {"intervals": False, "screen": False}}
ONE_GAUSSIAN = {"hosts": {"kind": "gaussian", "mean": {"start": 0.0}, "width": {"start": 1.0}}}


def draw_points(rng, true_x, x_err, y_limit=-np.inf):
    y = rng.normal(SLOPE * true_x, np.hypot(SCATTER, Y_ERROR))
    points = {"x": rng.normal(true_x, x_err), "y": np.maximum(y, y_limit), "x_err": x_err, "y_err": Y_ERROR}
    return points | {"y_is_limit": y < y_limit}


def draw_censored_points(rng):
    """Lognormal x, with upper limits on 70% of y."""
    return draw_points(rng, rng.lognormal(0, 0.7, POINT_COUNT), 0.6, y_limit=2.25)


def draw_two_groups(rng):
    """Two groups in x, with errors of 0.2 and 0.7."""
    is_high = rng.random(POINT_COUNT) < 0.3
    true_x = rng.normal(np.where(is_high, 2.0, 0.0), np.where(is_high, 0.7, 0.3))
    return draw_points(rng, true_x, np.where(is_high, 0.7, 0.2))


def draw_growing_errors(rng):
    """Lognormal x, with errors of 0.2 + 0.25 times the true x."""
    true_x = rng.lognormal(0, 0.7, POINT_COUNT)
    return draw_points(rng, true_x, 0.2 + 0.25 * true_x)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mocks", type=int, default=50)
    mock_count = parser.parse_args().mocks
    for draw_mock in (draw_censored_points, draw_two_groups, draw_growing_errors):
        print(draw_mock.__doc__)
        mocks = [draw_mock(np.random.default_rng(seed)) for seed in range(mock_count)]
        for model, changes in (("one Gaussian", ONE_GAUSSIAN), ("mixture", {})):
            summaries = [jaxsel.regress(**points, changes=QUICK_FIT | changes).summary() for points in mocks]
            entries = [summary["parameters"]["relation.beta"] for summary in summaries]
            slopes, errors = (np.array([entry[key] for entry in entries], float) for key in ("value", "error"))
            print(
                f"  {model}: slope {slopes.mean():.3f} ± {slopes.std() / np.sqrt(mock_count):.3f}, "
                f"standard error {np.nanmedian(errors):.3f}, coverage {np.mean(abs(slopes - SLOPE) < errors):.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
