"""The compiled evaluation of a quantity. One program serves every grid, and both fits and posteriors."""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxsel.model import Model
from jaxsel.parts.tree import assign_values, convert_to_float64, get_free_parameters
from jaxsel.programs import compile_program
from jaxsel.quantities import DEVIATE, Points, Quantity, TracedPoints

PROBE_STEP = 0.01


@dataclasses.dataclass(frozen=True)
class QuantityFunction:
    """A quantity of one sample, as a function of the parameters `names`. Those that `model` fixes are ignored."""

    quantity: Quantity[Model]
    model: Model
    sample: str
    names: tuple[str, ...]

    def evaluate(self, theta: Float[np.ndarray, "set #point parameter"], points: Points) -> dict[str, np.ndarray]:
        """Return the quantity as "value", and its further columns, each with the axes (set, point)."""
        free_names = {*get_free_parameters(self.model), DEVIATE}
        names, theta = (
            tuple(n for n in self.names if n in free_names),
            theta[..., [n in free_names for n in self.names]],
        )
        shape = len(theta), max(map(len, points.values()), default=1)
        theta, arguments = np.broadcast_to(theta, (*shape, len(names))), convert_to_float64((self.model, self.quantity))
        size, block_size, blocks = shape[0] * shape[1], self.quantity.block_size, []
        for start in range(0, size, block_size):
            sets, indices = np.unravel_index(np.arange(start, start + block_size).clip(max=size - 1), shape)
            block_points = {name: column[indices, None] for name, column in points.items()}
            blocks.append(_evaluate_block(names, self.sample, *arguments, theta[sets, indices], block_points))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:size].reshape(shape), *blocks)

    def select_dependencies(self, names: list[str], best: dict[str, float], points: Points) -> list[str]:
        """Return those of the parameters `names` that change the quantity near `best`, at a few of the points."""
        if not names:
            return []
        steps = ({name: best[name] + PROBE_STEP * max(abs(best[name]), 1)} for name in names)
        theta = np.array([[*(best | step).values()] for step in ({}, *steps)])
        spread_points = {name: column[:: -(-len(column) // 8)] for name, column in points.items()}
        reference, *probes = self.evaluate(theta[:, None], spread_points)["value"]
        is_same = np.isclose(probes, reference, rtol=1e-8, atol=1e-8, equal_nan=True)
        return [name for index, name in enumerate(names) if not is_same[index].all()]


@functools.partial(compile_program, static_argnames=["names", "sample"])
def _evaluate_block(
    names: tuple[str, ...],
    sample: str,
    model: Model,
    quantity: Quantity[Model],
    theta: Float[Array, "pair parameter"],
    points: dict[str, Float[Array, "pair 1"]],
) -> dict[str, Float[Array, "pair 1"]]:
    def evaluate_pair(theta: Float[Array, "parameter"], point: TracedPoints) -> TracedPoints:
        values = dict(zip(names, theta, strict=True))
        point = point | {DEVIATE: values.pop(DEVIATE)[None]} if DEVIATE in values else point
        sample_model = assign_values(model, values).split_by_sample()[sample]
        return {"value": quantity(sample_model, point)} | quantity.compute_columns(sample_model, point)

    return jax.vmap(evaluate_pair)(theta, points)
