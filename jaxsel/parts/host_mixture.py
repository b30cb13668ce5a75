"""A host function that is a sum of normals, which can take any shape and integrates analytically."""

import jax
import jax.numpy as jnp

from jaxsel.errors import InputError
from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.branches import HOST_COMPONENT_AXIS, stack_branches
from jaxsel.numerics.factors import Factor
from jaxsel.numerics.special import LN10, log_normal
from jaxsel.parts import limits
from jaxsel.parts.base import Number, Part, parameter, setting
from jaxsel.parts.hosts import Hosts

MAX_COMPONENT_COUNT = 12


class HostComponent(Part):
    """One normal of a mixture."""

    mean: Number = parameter(bounds=(-50, 50), description="Mean of s.", unit="log M☉ or log km/s", **limits.POSITION)
    width: Number = parameter(bounds=(0.01, 20), description="Standard deviation of s.", unit="dex", **limits.WIDTH)
    log_weight: Number = parameter(
        0.0,
        bounds=(-4, 4),
        description="log of the weight. Only ratios of weights matter, so keep one of them fixed.",
        unit="dex",
        **limits.OFFSET,
    )


class GaussianMixtureHosts(Hosts):
    """Φ = Σ 10^log_weight N(s | mean, width), over `components`."""

    kind = "gaussian_mixture"
    evolves = False

    components: tuple[HostComponent, ...] = setting(
        (),
        kw_only=True,
        description=f"A list of up to {MAX_COMPONENT_COUNT} tables, whose parameters have names such as "
        "`components.0.mean`. By default, they are free, and their number is chosen from the data.",
    )

    def __check_init__(self) -> None:
        if (count := len(self.components)) > MAX_COMPONENT_COUNT:
            raise InputError(f"must have at most {MAX_COMPONENT_COUNT} entries, not {count}.", "components")

    def list_components(self) -> tuple[HostComponent, ...]:
        return self.components

    def log_density(self, s: jax.Array, z: jax.Array) -> jax.Array:
        terms = [LN10 * part.log_weight + log_normal(s, part.mean, part.width) for part in self.components]
        return jax.nn.logsumexp(jnp.stack(terms), 0)

    def build_centred_factor(self, z: jax.Array, origin: JaxFloat) -> Factor:
        mean, width, log_weight = (
            stack_branches([getattr(part, name) for part in self.components], HOST_COMPONENT_AXIS)
            for name in ("mean", "width", "log_weight")
        )
        return Factor(LN10 * log_weight) * Factor.normal(mean - origin, width)
