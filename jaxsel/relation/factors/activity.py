"""The factors that select active nuclei by their luminosity: E, D and Ω."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from jaxsel.model import TracedRows
from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.conditionals import LinearGaussianConditional, compute_expectation
from jaxsel.numerics.factors import Factor, transform_breakpoint
from jaxsel.numerics.quadrature import Breakpoint, QuadratureRule
from jaxsel.parts.eddington import LOG_EDDINGTON, PIVOT_MASS, Eddington, GaussianEddington
from jaxsel.parts.tree import assign_values
from jaxsel.relation.flux_limit import FluxLimit
from jaxsel.relation.measurements import LIMIT_MARGIN, MIN_ERROR


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Activity:
    """Builds factors of y = μ − `origin`, for the objects in `rows`."""

    eddington: Eddington  # at each object's redshift
    luminosity_error: jax.Array | None  # None if there is none, or if `eddington` includes it
    optional_flux_limit: FluxLimit | None
    rows: TracedRows
    origin: jax.Array
    rule: QuadratureRule = dataclasses.field(metadata={"static": True})

    @classmethod
    def build(
        cls,
        eddington: Eddington,
        flux_limit: FluxLimit | None,
        rows: TracedRows,
        origin: jax.Array,
        rule: QuadratureRule,
    ) -> Self:
        eddington, error = eddington.evolve_to(rows["log10_1pz"]), rows.get("log_lbol_err")
        if error is not None and isinstance(eddington, GaussianEddington) and eddington.range is None:
            eddington, error = assign_values(eddington, {"width": jnp.sqrt(eddington.width**2 + error**2)}), None
        return cls(eddington, None if error is None else error + MIN_ERROR, flux_limit, rows, origin, rule)

    @property
    def flux_limit(self) -> FluxLimit:
        assert self.optional_flux_limit is not None, "only a variant that uses the flux limit reads it"
        return self.optional_flux_limit

    def build_luminosity_density(self) -> Factor:
        """Return E(μ), the density of the Eddington ratio that gives the object's luminosity at mass μ."""
        log_edd = self.rows["log_lbol"] - LOG_EDDINGTON - self.origin
        factor = self._build_ratio_density(log_edd, -1.0)
        if (bounds := self.eddington.range) is None or self.luminosity_error is not None:
            return factor
        return factor * Factor(low=log_edd - bounds[1] - LIMIT_MARGIN, high=log_edd - bounds[0] + LIMIT_MARGIN)

    def build_completeness_at_ratio(self, has_mass_slope: bool) -> Factor:
        """Return Ω(μ), the completeness at mass μ and the object's Eddington ratio."""
        factor = self.flux_limit.build_factor(self.rows, self.origin + self.rows["log_edd"] + LOG_EDDINGTON)
        return factor * self._build_ratio_density(self.rows["log_edd"], 0.0) if has_mass_slope else factor

    def build_detection_probability(self) -> Factor:
        """Return the detection probability D(μ) = ∫ completeness · p(log λ | μ) dlog λ."""
        eddington = self.eddington
        shift = eddington.mass_slope * (self.origin - PIVOT_MASS)
        limit = self.flux_limit.build_factor(self.rows, self.origin + LOG_EDDINGTON + shift)
        gain = 1 + eddington.mass_slope
        if isinstance(eddington, GaussianEddington) and eddington.range is None:
            conditional = LinearGaussianConditional(eddington.mean, gain, eddington.width)
            return compute_expectation(conditional, limit, self.rule)
        probability = Factor.from_log_function(Activity._compute_log_detection_probability, self)
        if limit.low is None:
            return probability
        typical = eddington.build_factor().build_hints().guess
        probability *= Factor(peaks=(Breakpoint((limit.low - typical.centre) / gain, typical.width / gain),))
        if eddington.range is None:
            return probability
        # Below one mass the highest Eddington ratio is too faint, and above the other even the lowest is detected.
        all_detected, none_detected = (limit.low + shift - end for end in eddington.range)
        if (error := self.luminosity_error) is not None:
            return probability * Factor(edges=(Breakpoint(none_detected, error), Breakpoint(all_detected, error)))
        return probability * Factor(low=none_detected, edges=(Breakpoint(all_detected, 0.0),))

    def build_selected_ratios(self, y: jax.Array) -> Factor:
        """Return completeness · p as a function of the measured log L_bol − μ − 38.1."""
        return self._convolve(self._build_true_ratios(y)) * self._build_completeness(y)

    def _compute_log_detection_probability(self, y: jax.Array) -> jax.Array:
        # The error is applied to the completeness, where a step makes it analytic.
        return (self._build_true_ratios(y) * self._convolve(self._build_completeness(y))).log_inner_integral(self.rule)

    def _build_true_ratios(self, y: JaxFloat) -> Factor:
        """Return p(log λ | μ) as a function of log λ."""
        low, high = self.eddington.range or (None, None)
        shift = self.eddington.mass_slope * (self.origin + y - PIVOT_MASS)
        return self.eddington.build_factor().compose_affine(-shift, 1.0) * Factor(low=low, high=high)

    def _build_completeness(self, y: jax.Array) -> Factor:
        return self.flux_limit.build_factor(self.rows, self.origin + y + LOG_EDDINGTON)

    def _build_ratio_density(self, log_edd: jax.Array, gain: float) -> Factor:
        """Return the density of the measured ratio at `log_edd` + `gain` · y. Only with an error has it a range."""
        mass_slope = self.eddington.mass_slope
        if self.luminosity_error is None:
            offset = log_edd - mass_slope * (self.origin - PIVOT_MASS)
            return self.eddington.build_factor().compose_affine(offset, gain - mass_slope)
        return self._convolve(self._build_true_ratios(0.0), log_edd, gain - mass_slope)

    def _convolve(self, factor: Factor, offset: JaxFloat = 0.0, gain: JaxFloat = 1.0) -> Factor:
        """Return the mean of `factor` over the luminosity error about `offset` + `gain` · x, as a function of x."""
        if (error := self.luminosity_error) is None:
            return factor
        convolved = compute_expectation(LinearGaussianConditional(offset, gain, error), factor, self.rule)
        if factor.is_analytic:
            return convolved
        hints = factor.build_hints()
        ends = (Breakpoint(end, 0.0) for end in (factor.low, factor.high) if end is not None)
        peak, *edges = (
            transform_breakpoint(Breakpoint(centre, jnp.hypot(width, error)), offset, gain)
            for centre, width in (hints.guess, *ends)
        )
        return dataclasses.replace(convolved, peaks=(peak,), edges=tuple(edges))
