"""The survey's selection on bolometric luminosity, as a factor of the relation's integrals."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.model import TracedRows
from jaxsel.numerics.factors import Factor
from jaxsel.numerics.special import TINY
from jaxsel.numerics.xla_workarounds import log, prevent_recomputation
from jaxsel.parts.selection import Selection
from jaxsel.relation.measurements import LIMIT_MARGIN
from jaxsel.relation.parts import RelationParts


class FluxLimit(eqx.Module):
    """A `Selection` in log L_bol, combined with each object's own limit."""

    selection: Selection
    has_faint_limit: bool = eqx.field(static=True)
    has_bright_limit: bool = eqx.field(static=True)

    @classmethod
    def build(cls, model: RelationParts) -> Self:
        selection = model.survey.build_selection(model.cosmology, "log_lbol")
        return cls(selection, *(bool(np.isfinite(limit).all()) for limit in selection.get_limits(np.ones(1))))

    def compute_limit_columns(self, rows: TracedRows) -> TracedRows:
        """Return each object's limits. `log_lbol_offset` converts a limit in another band to the object's L_bol."""
        offset = rows.get("log_lbol_offset", 0 * rows["z"])
        faint, bright = self.selection.get_limits(rows["z"])
        columns = {"log_lbol_offset": offset}
        if self.has_faint_limit:
            columns["log_lbol_min"] = jnp.maximum(faint + offset, rows.get("log_lbol_min", -jnp.inf))
        return columns | {"log_lbol_max": jnp.add(bright, offset)} if self.has_bright_limit else columns

    def build_factor(self, rows: TracedRows, origin: jax.Array) -> Factor:
        """Return the completeness as a function of log L_bol − `origin`."""
        low = rows["log_lbol_min"] - origin - LIMIT_MARGIN if "log_lbol_min" in rows else None
        step = Factor(low=low, high=rows["log_lbol_max"] - origin + LIMIT_MARGIN if self.has_bright_limit else None)
        if not self.selection.has_completeness:
            return step
        return step * Factor.from_log_function(FluxLimit.log_completeness, self, rows).compose_affine(origin, 1.0)

    def log_completeness(self, rows: TracedRows, log_lbol: jax.Array) -> jax.Array:
        # Quadrature rules evaluate the end of the range, and must not get the zero that lies just beyond it.
        log_lbol = jnp.maximum(log_lbol, rows.get("log_lbol_min", -jnp.inf) + LIMIT_MARGIN)
        completeness = self.selection.completeness(log_lbol - rows["log_lbol_offset"], rows["z"])
        return log(prevent_recomputation(jnp.maximum(completeness, TINY)))
