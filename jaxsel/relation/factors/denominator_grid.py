"""A small grid on which a large sample's denominators are summed.

Without cuts on measured values, the denominator of `joint` or `full` is a smooth function of a few columns. So its sum
over the objects is a fixed weighted sum over a grid in those columns.
"""

import dataclasses
import math
import string
from typing import Self

import jax.numpy as jnp
import numpy as np

from jaxsel.model import Rows, TracedRows
from jaxsel.numerics.chebyshev import compute_lagrange_basis, compute_nodes
from jaxsel.parts.hosts import DoubleSchechterHosts, SchechterHosts
from jaxsel.relation.measurements import NORMAL, get_errors
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.variants import LikelihoodVariant, group_by_variant, uses_flux_limit

NODE_COUNTS = {"log_lbol": 16, "log_lbol_min": 12, "log_lbol_offset": 8, "log_lbol_err": 6, "z": 10}
MIN_ROWS_PER_NODE = 3


@dataclasses.dataclass(frozen=True)
class DenominatorGrid:
    """The static layout of the grid."""

    variant: LikelihoodVariant
    varying_names: tuple[str, ...]  # the columns that are its axes

    @classmethod
    def build(cls, model: RelationParts, rows: Rows) -> Self | None:
        """Return the grid, or None if the denominators may not be smooth, or the sample is too small to gain."""
        survey, method = model.survey, model.method_definition
        has_cuts = survey.log_host_range or survey.log_mbh_range or survey.fwhm_min is not None
        # Tables, such as a K-correction, have kinks in z.
        has_kinks = uses_flux_limit(model, rows) and survey.needs_z
        is_smooth = isinstance(model.hosts, SchechterHosts | DoubleSchechterHosts) and not (has_cuts or has_kinks)
        if not (is_smooth and method.predicts_host and method.predicts_mass):
            return None
        unused_names = ("log_lbol",) if uses_flux_limit(model, rows) else ("log_lbol_min", "log_lbol_offset")
        names = tuple(name for name in NODE_COUNTS if name in rows and name not in unused_names and np.ptp(rows[name]))
        if MIN_ROWS_PER_NODE * math.prod(NODE_COUNTS[name] for name in names) > len(rows["weight"]):
            return None
        variant = next(iter(group_by_variant(model, rows)))
        return cls(dataclasses.replace(variant, host_kind=NORMAL, mass_kind=NORMAL, has_error_correlation=False), names)

    def build_rows(self, rows: TracedRows) -> TracedRows:
        """Return a row for each node, whose `weight` sums the objects' shares. Its errors are the sample's smallest."""
        axes, bases = [], []
        for name in self.varying_names:
            values = jnp.log1p(rows[name]) if name == "z" else rows[name]
            centre, half_width = 0.5 * (values.max() + values.min()), 0.5 * (values.max() - values.min())
            nodes = centre + half_width * compute_nodes(NODE_COUNTS[name])
            axes.append(jnp.expm1(nodes) if name == "z" else nodes)
            bases.append(compute_lagrange_basis((values - centre) / (half_width + 1e-300), NODE_COUNTS[name]))
        letters = string.ascii_lowercase[: len(bases)]
        subscripts = ",".join(["z", *(f"z{letter}" for letter in letters)])
        weight = jnp.einsum(f"{subscripts}->{letters}", rows["weight"], *bases).ravel()
        constants = {name: rows[name][0] for name in NODE_COUNTS if name in rows}
        for column in ("log_host", "log_mbh"):
            # The value is only the origin of the integral.
            constants[column] = jnp.where(jnp.isfinite(rows[column]), rows[column], 0).max()
            constants[f"{column}_err"] = jnp.minimum(*get_errors(rows, column)).min()
        columns = {name: jnp.full_like(weight, value) for name, value in constants.items()} | {"weight": weight}
        return columns | dict(zip(self.varying_names, map(jnp.ravel, jnp.meshgrid(*axes, indexing="ij")), strict=True))
