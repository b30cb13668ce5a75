"""The symbols and units of parameters and columns, in the mathematics that LaTeX and matplotlib share.

They are declared here and not on the parts, since `jaxsel show` cannot import those without JAX.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self, cast

type TextEscaper = Callable[[str], str]


class Symbol(NamedTuple):
    """The label of a quantity. HOST stands for the relation's predictor, and NAME for an entry of a nested table."""

    description: str
    math: str
    unit: str = ""


DEX = "dex"
SYMBOLS = {
    "relation.alpha": Symbol("Zero-point", r"\alpha"),
    "relation.beta": Symbol("Slope", r"\beta"),
    "relation.sigma": Symbol("Scatter", r"\sigma", DEX),
    "relation.gamma": Symbol("Evolution", r"\gamma"),
    "relation.pivot": Symbol("Pivot", "HOST_0"),
    "relation.beta_z": Symbol("Slope evolution", r"\beta_z"),
    "relation.sigma_z": Symbol("Scatter evolution", r"\sigma_z"),
    "relation.log_break": Symbol("Break", r"HOST_\mathrm{break}"),
    "relation.beta_high": Symbol("Slope above the break", r"\beta_\mathrm{high}"),
    "relation.sigma_host": Symbol("Scatter slope", r"\sigma_HOST"),
    "relation.outlier_fraction": Symbol("Outlier fraction", r"f_\mathrm{out}"),
    "relation.outlier_sigma": Symbol("Outlier scatter", r"\sigma_\mathrm{out}", DEX),
    "covariates.NAME.coefficient": Symbol("Coefficient", "c"),
    "covariates.NAME.pivot": Symbol("Pivot", "u_0"),
    "covariates.NAME.mean": Symbol("Mean", r"\bar{u}"),
    "covariates.NAME.slope": Symbol("Trend", "k_u"),
    "covariates.NAME.width": Symbol("Width", "w_u"),
    "covariates.NAME.pairs.NAME.correlation": Symbol("Correlation", r"\rho"),
    "hosts.shift": Symbol("Shift", r"\Delta HOST", DEX),
    "hosts.shift_z": Symbol("Shift's evolution", r"\Delta HOST_z", DEX),
    "hosts.slope_shift": Symbol("Slope shift", r"\Delta\alpha_HOST"),
    "hosts.slope_shift_z": Symbol("Slope shift's evolution", r"\Delta\alpha_{HOST,z}"),
    "hosts.mean": Symbol("Mean", r"\bar{HOST}"),
    "hosts.width": Symbol("Width", "w_HOST", DEX),
    "hosts.log_knee": Symbol("Break", "HOST^*"),
    "hosts.slope": Symbol("Faint slope", r"\alpha_HOST"),
    "hosts.second_slope": Symbol("Second faint slope", r"\alpha_{HOST,2}"),
    "hosts.cutoff": Symbol("Cut-off", r"\beta_HOST"),
    "hosts.log_ratio": Symbol("Ratio", r"\log\,\Phi^*_2/\Phi^*_1"),
    "hosts.log_norm": Symbol("Normalisation", r"\log\,\Phi^*", r"Mpc$^{-3}$"),
    "hosts.log_norm_z": Symbol("Density evolution", r"\gamma_\Phi"),
    "hosts.components.NAME.mean": Symbol("Component mean", r"\bar{HOST}"),
    "hosts.components.NAME.width": Symbol("Component width", "w_HOST", DEX),
    "hosts.components.NAME.log_weight": Symbol("Component weight", r"\log\,\pi"),
    "eddington.mean": Symbol("Mean", r"\langle\log\,\lambda\rangle"),
    "eddington.width": Symbol("Width", r"\sigma_\lambda", DEX),
    "eddington.mean_z": Symbol("Mean's evolution", r"\gamma_\lambda"),
    "eddington.width_z": Symbol("Width's evolution", r"\sigma_{\lambda,z}"),
    "eddington.log_knee": Symbol("Break", r"\log\,\lambda_0"),
    "eddington.log_knee_z": Symbol("Break's evolution", r"\gamma_\lambda"),
    "eddington.slope": Symbol("Slope", r"\alpha_\lambda"),
    "eddington.cutoff": Symbol("Cut-off", r"\beta_\lambda"),
    "eddington.mass_slope": Symbol("Mass dependence", r"k_\lambda"),
    "active_fraction.slope": Symbol("Duty cycle slope", r"\alpha_A"),
    "active_fraction.log_norm": Symbol("Duty cycle", r"\log\,A_8"),
    "mass_error.scatter": Symbol("Mass error", r"\sigma_M", DEX),
    "mass_error.bias": Symbol("Mass bias", "b_M", DEX),
    "mass_error.luminosity_slope": Symbol("Bias slope", r"\beta_L"),
    "mass_error.lines.NAME.scatter": Symbol("Mass error", r"\sigma_M", DEX),
    "mass_error.lines.NAME.bias": Symbol("Mass bias", "b_M", DEX),
    "mass_error.lines.NAME.luminosity_slope": Symbol("Bias slope", r"\beta_L"),
    "black_holes.log_norm": Symbol("Normalisation", r"\log\,\Psi^*", r"Mpc$^{-3}$"),
    "black_holes.log_knee": Symbol("Break mass", r"\log\,M^*", r"$M_\odot$"),
    "black_holes.log_knee_z": Symbol("Break's evolution", r"\gamma_M"),
    "black_holes.slope": Symbol("Slope", r"\alpha_M"),
    "black_holes.high_slope": Symbol("High-mass slope", r"\beta_M"),
    "black_holes.cutoff": Symbol("Cut-off", r"\beta_M"),
    "black_holes.evolution": Symbol("Density evolution", r"\gamma_z"),
    "efficiency.log_norm": Symbol("Efficiency", r"\log\,\epsilon_8"),
    "efficiency.slope": Symbol("Efficiency slope", r"\alpha_\epsilon"),
    "efficiency.scatter": Symbol("Efficiency scatter", r"\sigma_\epsilon", DEX),
    "disc.colour_correction": Symbol("Colour correction", r"f_\mathrm{col}"),
    "disc.cos_i": Symbol("Inclination", r"\cos\,i"),
    "disc.bolometric_correction": Symbol("Bolometric correction", r"k_\mathrm{bol}"),
    "mock.size": Symbol("Objects", "N"),
}
_PATTERNS = {
    re.compile(r"(?:samples\.(.+?)\.)?" + re.escape(key).replace("NAME", "(.+)"), re.DOTALL): symbol
    for key, symbol in SYMBOLS.items()
}


@dataclasses.dataclass(frozen=True)
class Labels:
    """The labels of one result's parameters."""

    is_plain_regression: bool = False  # if so, the predictor is x, and nothing has a unit

    @classmethod
    def from_config(cls, config: Mapping[str, object]) -> Self:
        """A plain regression has no Eddington ratios and no published part, in any sample."""

        def list_values(part: str, key: str) -> list[object]:
            parts = (cast(Mapping[str, object], table.get(part) or {}) for table in list_sample_tables(config))
            return [table.get(key) for table in parts]

        is_inactive = all(kind == "none" for kind in list_values("eddington", "kind"))
        return cls(is_inactive and not any(list_values("relation", "name") + list_values("hosts", "name")))

    def format_parameter(self, name: str, escape: TextEscaper, is_short: bool = False) -> str:
        """Return the label of a dotted name, which is the name itself if it has no symbol.

        Args:
            name: A parameter, such as "samples.xray.eddington.mean".
            escape: Converts text from the user's config to markup that displays it literally.
            is_short: Whether to omit the description and the unit.
        """
        key = name.removeprefix("mock.truth.")
        for pattern, symbol in _PATTERNS.items():
            if match := pattern.fullmatch(key):
                label = "$" + symbol.math.replace("HOST", "x" if self.is_plain_regression else "s") + "$"
                if not is_short:
                    label = f"{symbol.description} {label}"
                    label += f" [{symbol.unit}]" if symbol.unit and not self.is_plain_regression else ""
                qualifiers = [*filter(None, match.groups()), *["true"] * (key != name)]
                return f"{label} ({escape(', '.join(qualifiers))})" if qualifiers else label
        return escape(name)


def list_sample_tables(config: Mapping[str, object]) -> list[Mapping[str, object]]:
    """Return a resolved config for each sample, with that sample's own tables in place of the shared ones."""
    samples = cast(Mapping[str, Mapping[str, object]], config.get("samples") or {})
    return [{**config, **table} for table in samples.values()] or [config]
