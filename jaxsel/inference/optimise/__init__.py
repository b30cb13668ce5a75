"""Maximum-likelihood fits and profile-likelihood intervals.

`multistart` calls `maximise`, which refines the quadrature around `restarts`, which alternates between a compiled run
of `lbfgs` and the `convergence` test. Each takes any number of `tasks` at once, so that a GPU runs them as one batch.
"""
