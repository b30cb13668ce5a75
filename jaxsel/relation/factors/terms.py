"""The relation's two integrals, for the objects of one `LikelihoodVariant`."""

import copy
import functools
import itertools
from typing import Self

import jax
import jax.numpy as jnp

from jaxsel.model import TracedRows
from jaxsel.numerics.branches import OUTLIER_AXIS, SHARED_ERROR_AXIS, stack_branches
from jaxsel.numerics.conditionals import Conditional, LinearGaussianConditional
from jaxsel.numerics.factors import Factor
from jaxsel.numerics.quadrature import QuadratureRule, build_normal_grid
from jaxsel.numerics.special import differentiate_twice
from jaxsel.numerics.xla_workarounds import log, prevent_recomputation
from jaxsel.relation.factors.activity import Activity
from jaxsel.relation.factors.conditional import apply_limits_to_delta, build_relation
from jaxsel.relation.factors.covariates import TrueCovariates
from jaxsel.relation.factors.integrand import Integrand
from jaxsel.relation.flux_limit import FluxLimit
from jaxsel.relation.measurements import NORMAL, build_measurements
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.variants import LikelihoodVariant

MAX_EXCESS_LOG_DENSITY = 5.0  # over the highest density that an object's errors allow


class Terms:
    """Builds and integrates the factors of a group of objects, whose `rows` come from `add_derived_columns`.

    Host factors are functions of x, the coordinate of the `Measurement` `host`, and mass factors of y, that of `mass`.
    """

    def __init__(
        self,
        model: RelationParts,
        variant: LikelihoodVariant,
        rows: TracedRows,
        flux_limit: FluxLimit | None,
        rule: QuadratureRule,
    ) -> None:
        self.model, self.variant, self.rows, self.flux_limit, self.rule = model, variant, rows, flux_limit, rule
        self.host, self.mass = build_measurements(model, rows, variant.host_kind, variant.mass_kind)
        self.is_correlated = variant.is_correlated
        self._weight = Factor()

    def build_numerator(self) -> Integrand:
        if self.is_correlated and (self.model.relation.is_curved or not self.host.kind == self.mass.kind == NORMAL):
            return self.split_shared_error().build_numerator()
        return self._build_integrand(False, False, self.variant.has_luminosity, observes_covariates=True)

    def build_denominator(self) -> Integrand:
        method = self.variant.method
        uses_host_error = self.host.has_range or not method.predicts_host
        if self.is_correlated and uses_host_error and (self.mass.has_range or not method.predicts_mass):
            return self.split_shared_error().build_denominator()
        at_luminosity = self.variant.has_luminosity and method.conditioned_on != "nothing"
        return self._build_integrand(method.predicts_host, method.predicts_mass, at_luminosity)

    def split_shared_error(self) -> Self:
        """Return terms with a branch for each value of the error that both axes share. The rest are independent."""
        deviates, log_weights = (
            jnp.reshape(values, (-1, *[1] * (-1 - SHARED_ERROR_AXIS)))
            for values in build_normal_grid(self.rule.grid_size)
        )
        terms = copy.copy(self)
        terms.host, terms.mass = self.host.fix_shared_error(deviates), self.mass.fix_shared_error(deviates)
        terms.is_correlated, terms._weight = False, Factor(log_weights)
        return terms

    @property
    def component_shape(self) -> tuple[int, ...]:
        """The sizes of the branch axes before those of the measurements' sides, without leading ones."""
        relation, hosts = self.model.relation, self.model.hosts
        shape = (
            jnp.size(self._weight.constant),
            1 + (relation.log_break is not None and not relation.is_curved),
            1 + (relation.outlier_fraction is not None),
            len(hosts.list_components()) if hosts else 1,
        )
        return tuple(itertools.dropwhile(lambda size: size == 1, shape))

    @property
    def has_closed_form(self) -> bool:
        """Whether ln L needs no quadrature."""
        integrands = self.build_numerator(), self.build_denominator()
        return all(
            integrand.host_axis is self.host and integrand.reduce(self.rule).has_closed_form for integrand in integrands
        )

    def log_likelihood(self) -> jax.Array:
        """Return ln L of each object."""
        value = self.log_numerator() - self.log_denominator()
        if self.model.is_scale_free or (self.variant.is_exact and not self.variant.uses_hosts):
            return value
        value = prevent_recomputation(value)
        return jnp.where(value > self.compute_max_log_likelihood(), -jnp.inf, value)

    def log_numerator(self) -> jax.Array:
        value = self.build_numerator().log_integral(self.rule, is_narrow=not self.host.kind.limit)
        flux_limit = self.flux_limit
        if self.variant.method.conditioned_on == "nothing" and flux_limit and flux_limit.selection.has_completeness:
            return value + flux_limit.log_completeness(self.rows, self.rows["log_lbol"])
        return value

    def log_denominator(self) -> jax.Array:
        is_narrow = not (self.variant.method.predicts_host or self.host.kind.limit)
        return self.build_denominator().log_integral(self.rule, is_narrow)

    def compute_max_log_likelihood(self) -> jax.Array:
        """Return a value that only a failed integral exceeds.

        Far into a host function's cut-off the nodes underestimate the denominator, which would be a false maximum.
        """
        widths = self.host.error, self.mass.error, *(covariate.width for covariate in self.model.covariates.values())
        return MAX_EXCESS_LOG_DENSITY - log(functools.reduce(jnp.multiply, (jnp.minimum(w, 1) for w in widths)))

    def compute_true_values(self) -> TracedRows:
        """Return the posterior moments of each object, from the cumulant generating function of the numerator."""
        integrand, zero, columns = self.build_numerator(), 0 * self.rows["weight"], {}

        def compute_cumulants(side: str, variable: Factor) -> tuple[jax.Array, jax.Array]:
            """Return the mean and variance of the linear function `variable` of the "host" or "mass" side."""
            return differentiate_twice(
                lambda t: integrand.multiply(**{side: Factor(t * variable.constant, t * variable.slope)}).log_integral(
                    self.rule
                ),
                zero,
            )

        for name, side, axis, branch_axis in (
            ("true_log_mbh", "mass", self.mass, integrand.mass_axis),
            ("true_log_host", "host", self.host, integrand.host_axis),
        ):
            mean, variance = compute_cumulants(side, Factor((branch_axis.origin - axis.origin) / axis.unit, 1.0))
            columns[name] = axis.to_value(mean)
            columns[f"{name}_err"] = axis.unit * jnp.sqrt(jnp.maximum(variance, 0))
        if self.model.relation.outlier_fraction is not None:
            is_outlier = Factor(stack_branches([0.0, 1.0], OUTLIER_AXIS))
            columns["outlier_probability"] = jnp.clip(compute_cumulants("host", is_outlier)[0], 0, 1)
        return columns

    def build_activity(self) -> Activity:
        return Activity.build(self.model.eddington, self.flux_limit, self.rows, self.mass.origin, self.rule)

    def build_active_fraction(self) -> Factor:
        """Return the active fraction A(μ)."""
        fraction = self.model.active_fraction
        return fraction.build_factor().compose_affine(self.mass.origin, self.mass.unit) if fraction else Factor()

    def build_host_function(self) -> Factor:
        """Return the host function Φ(s)."""
        if not self.variant.uses_hosts or (hosts := self.model.hosts) is None:
            return Factor()
        origin = self.host.origin - hosts.shift - self.model.get_imf_offset(hosts)
        factor = hosts.build_centred_factor(self.rows["z"], origin)
        if self.model.is_scale_free:
            factor = factor.compose_affine(0.0, self.host.unit)
        if hosts.log_min is None:
            return factor
        return factor * Factor(low=(hosts.log_min - self.host.origin) / self.host.unit)

    def build_covariates(self) -> TrueCovariates:
        """Return the distribution of the true covariates given the host alone."""
        relation = self.model.relation
        pivot_distance = self.host.origin - self.model.get_imf_offset(relation) - relation.pivot
        return TrueCovariates.build(self.model.covariates, pivot_distance, self.host.unit)

    def build_conditional(self, observes_covariates: bool = False) -> tuple[Factor, Conditional]:
        """Return a factor of x, and the density of y given x. The covariates are at their measurements, or at any."""
        relation, unit = self.model.relation, self.mass.unit
        imf_offset = self.model.get_imf_offset(relation)
        factor, conditional = build_relation(relation, self.host, self.mass, imf_offset, self.rows["log10_1pz"])
        if not self.model.covariates:
            return factor, conditional
        covariates = self.build_covariates()
        if observes_covariates:
            density, covariates = covariates.observe(self.rows)
            factor *= density
        offset, gain, variance = covariates.compute_term()
        return factor, conditional._replace(
            offset=conditional.offset + offset / unit,
            gain=conditional.gain + gain / unit,
            scatter=jnp.sqrt(conditional.scatter**2 + variance / unit**2),
        )

    def _build_integrand(
        self, any_host: bool, any_mass: bool, at_luminosity: bool, observes_covariates: bool = False
    ) -> Integrand:
        """Return the integrand with, on each axis, the object's measurement or any accepted one."""
        host, conditional = self.build_conditional(observes_covariates)
        host *= self.build_host_function() * self._weight
        host = apply_limits_to_delta(
            host * (self.host.build_acceptance() if any_host else self.host.build_likelihood())
        )
        mass = self._build_selection(at_luminosity)
        if any_mass:
            mass *= self.mass.build_acceptance()
        elif self.is_correlated and not any_host:
            # Given the host's error, which is −x, the measured mass is normal about y − gain · x.
            assert isinstance(conditional, LinearGaussianConditional)
            density, conditional = conditional.observe(*self.mass.regress_on(self.host))
            host *= density * Factor(self.mass.log_jacobian)
        else:
            mass *= self.mass.build_likelihood(as_window=not (mass.shapes or mass.list_windows()))
        return Integrand(host, conditional, mass, self.host, self.mass)

    def _build_selection(self, at_luminosity: bool) -> Factor:
        """Return A(μ), times Ω(μ), E(μ) or D(μ) according to what the likelihood is conditional on."""
        if not self.variant.uses_selection:
            return Factor()
        factor = self.build_active_fraction()
        if not self.model.is_active:
            return factor
        activity = self.build_activity()
        if self.variant.method.conditioned_on == "eddington":
            return factor * activity.build_completeness_at_ratio(self.variant.has_mass_slope)
        return factor * (
            activity.build_luminosity_density() if at_luminosity else activity.build_detection_probability()
        )
