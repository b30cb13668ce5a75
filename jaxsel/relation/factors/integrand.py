"""The integrand of one of the relation's double integrals."""

from typing import NamedTuple

import jax

from jaxsel.numerics.branches import sum_branches
from jaxsel.numerics.conditionals import Conditional, CurvedGaussianConditional, reduce_to_one_variable
from jaxsel.numerics.factors import Factor
from jaxsel.numerics.quadrature import AdaptiveGaussRule, QuadratureRule
from jaxsel.relation.measurements import Measurement

ONE = Factor()


class Integrand(NamedTuple):
    """host(x) · conditional(y | x) · mass(y), summed over its branches. The two axes define x and y."""

    host: Factor
    conditional: Conditional
    mass: Factor
    host_axis: Measurement
    mass_axis: Measurement

    def multiply(self, host: Factor = ONE, mass: Factor = ONE) -> "Integrand":
        return self._replace(host=self.host * host, mass=self.mass * mass)

    def reduce(self, rule: QuadratureRule) -> Factor:
        """Return a function of one variable with the same integral."""
        return reduce_to_one_variable(self.host, self.conditional, self.mass, rule)

    def log_integral(self, rule: QuadratureRule, is_narrow: bool = False) -> jax.Array:
        """Return ln I of each object. For `is_narrow`, see `Factor.log_integral`."""
        factor, is_curved = self.reduce(rule), isinstance(self.conditional, CurvedGaussianConditional)
        is_fast_rule = isinstance(rule, AdaptiveGaussRule) and rule.series
        if is_fast_rule and is_narrow and is_curved and not (self.host.list_windows() or self.mass.list_windows()):
            rule = rule.derive_inner_rule()  # it has no series, but is as close to a normal as an inner integrand
        return sum_branches(factor.log_integral(rule, is_narrow))
