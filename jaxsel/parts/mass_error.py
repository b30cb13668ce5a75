"""The error that all measured black-hole masses share."""

from jaxsel.parts import limits
from jaxsel.parts.base import Number, Part, parameter

SCATTER_HINT = (
    "Catalogues seldom include the 0.3–0.4 dex scatter of virial masses, and leaving it out biases the fit. "
    "Give it, or 0 if the errors in your table are complete."
)


class MassError(Part):
    """A measured log mass is normal, of width `scatter`, about the true one plus `bias`."""

    scatter: Number = parameter(
        bounds=(0.01, 2),
        ge=0,
        le=limits.MAX_SCATTER,
        hint=SCATTER_HINT,
        description="Scatter of all measured masses. It is added in quadrature to each object's `log_mbh_err`.",
        unit="dex",
    )
    bias: Number = parameter(
        0.0,
        bounds=(-2, 2),
        description="Mean of the measured log mass minus the true one (b_M).",
        unit="dex",
        **limits.OFFSET,
    )
