"""A polynomial in two variables that is cheap to evaluate and to differentiate."""

import dataclasses
import functools
from typing import cast

import jax
import numpy as np
from numpy.polynomial import polynomial

from jaxsel.numerics.xla_workarounds import prevent_recomputation

type ArrayPair = tuple[jax.Array, jax.Array]


@dataclasses.dataclass(frozen=True, eq=False)
class Surface:
    """Σ coefficients[i, j] xⁱ yʲ. It takes NumPy or JAX arrays."""

    coefficients: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, values: np.ndarray, degrees: tuple[int, int]) -> "Surface":
        """Fit by least squares, omitting the terms of high degree in both variables."""
        i, j = np.ogrid[: degrees[0] + 1, : degrees[1] + 1]
        term_mask = i / i.size + j / j.size < 1.3
        terms = polynomial.polyvander2d(x.ravel(), y.ravel(), degrees)[:, term_mask.ravel()]
        coefficients = np.zeros(term_mask.shape)
        coefficients[term_mask] = np.linalg.lstsq(terms, values.ravel())[0]
        return cls(coefficients)

    def __call__[Values: (np.ndarray, jax.Array)](self, x: Values, y: Values) -> tuple[Values, ...]:
        """Return the value and its derivative in x."""
        if isinstance(x, jax.Array):
            return _evaluate_traced(self, prevent_recomputation(x), prevent_recomputation(y))
        return _compute_taylor_terms(self._evaluate_rows(y), x, 1)

    def _evaluate_rows[Values: (np.ndarray, jax.Array)](self, y: Values, order: int = 0) -> list[Values]:
        rows = polynomial.polyder(self.coefficients, order, axis=1)
        return [_compute_taylor_terms(np.trim_zeros(row, "b").tolist(), y, 0)[0] for row in rows]


def _compute_taylor_terms[Values: (np.ndarray, jax.Array)](
    coefficients: list[Values], x: Values, order: int
) -> tuple[Values, ...]:
    """Return the polynomial's Taylor coefficients at x, up to `order`, by Horner's rule."""
    terms: list[Values] = [coefficients[-1]]
    terms += [cast(Values, 0.0)] * order
    for coefficient in coefficients[-2::-1]:
        terms = [terms[i] * x + (terms[i - 1] if i else coefficient) for i in range(order + 1)]
    return tuple(terms)


# Reverse mode through Horner's rule would store every step. This stores four partial derivatives.
@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _evaluate_traced(surface: Surface, x: jax.Array, y: jax.Array) -> ArrayPair:
    value, d_x = (prevent_recomputation(term) for term in _compute_taylor_terms(surface._evaluate_rows(y), x, 1))
    return value, d_x


@_evaluate_traced.defjvp
def _(surface: Surface, primals: ArrayPair, tangents: ArrayPair) -> tuple[ArrayPair, ArrayPair]:
    (x, y), (dx, dy) = primals, tangents
    value, d_x, half_d_xx = (
        prevent_recomputation(term) for term in _compute_taylor_terms(surface._evaluate_rows(y), x, 2)
    )
    d_y, d_xy = (prevent_recomputation(term) for term in _compute_taylor_terms(surface._evaluate_rows(y, 1), x, 1))
    return (value, d_x), (d_x * dx + d_y * dy, 2 * half_d_xx * dx + d_xy * dy)
