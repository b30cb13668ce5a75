"""The fitting methods. Each is I[Φ K, A E B] over the same integral with a measurement integrated out."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Method:
    """The factors that one method includes in the likelihood."""

    predicts_host: bool  # the denominator has K° in place of K
    predicts_mass: bool  # the denominator has B° in place of B
    uses_hosts: bool = True  # Φ is included
    uses_selection: bool = True  # A is included, and E, D or Ω
    conditioned_on: Literal["luminosity", "eddington", "nothing"] = "eddington"


METHODS = {
    "joint": Method(True, True, conditioned_on="luminosity"),
    "full": Method(True, True, conditioned_on="nothing"),
    "joint_forward": Method(False, True, conditioned_on="nothing"),
    "forward": Method(False, True),
    "inverse": Method(True, False),
    "forward_approx": Method(False, True, uses_hosts=False),
    "inverse_approx": Method(True, False, uses_selection=False),
    "simple": Method(False, True, uses_hosts=False, uses_selection=False),
    "simple_inverse": Method(True, False, uses_hosts=False, uses_selection=False),
}
