"""Published values, which a config takes by `name`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxsel.errors import InputError, UnknownNameError, suggest_name
from jaxsel.notes import describe_source
from jaxsel.parts.base import ConfigTable, Part, Range, option

type Imf = Literal["chabrier", "kroupa", "salpeter"]
IMF_OFFSETS = {"chabrier": 0.0, "kroupa": 0.04, "salpeter": 0.24}  # of log stellar mass
MASS, DISPERSION = "mass", "velocity dispersion"
LOCAL_REDSHIFTS = (0.0, 0.3)  # the range assumed for "local" functions that have no published range


@dataclasses.dataclass(frozen=True)
class Publication:
    """The config keys that a published name stands for, and the conditions under which they apply."""

    citation: str
    keys: ConfigTable
    z: Range | None = None  # None for a local relation, which is a zero-point at any redshift
    imf: Imf | None = None
    quantity: str = MASS
    caveat: str = ""


def _build_relation(
    citation: str,
    alpha: float,
    beta: float,
    sigma: float,
    quantity: str = MASS,
    imf: Imf | None = None,
    caveat: str = "",
) -> Publication:
    keys: ConfigTable = {
        "alpha": alpha,
        "beta": beta,
        "sigma": sigma,
        "pivot": 11.0 if quantity == MASS else math.log10(200),
    }
    return Publication(citation, keys, imf=imf, quantity=quantity, caveat=caveat)


def _build_schechter(log_knee: float, slope: float, **keys: object) -> ConfigTable:
    # Every key is set, so that none remains when one name overrides another.
    defaults = {"kind": "schechter", "cutoff": 1.0, "log_knee_z": (), "slope_z": ()}
    return defaults | {"log_knee": log_knee, "slope": slope} | keys


def _build_binned_schechter(*rows: tuple[float, float, float]) -> ConfigTable:
    columns = map(list, zip(*rows, strict=True))
    return {"kind": "binned_schechter", "table": dict(zip(("z", "log_knee", "slope"), columns, strict=True))}


UNCHECKED_IMF = "Its IMF was not checked, and is taken as Chabrier's."

RELATIONS = {
    "mcconnell_ma2013": _build_relation("McConnell & Ma 2013", 8.46, 1.05, 0.34),
    "mcconnell_ma2013_dispersion": _build_relation("McConnell & Ma 2013", 8.32, 5.64, 0.38, DISPERSION),
    "haring_rix2004": _build_relation("Häring & Rix 2004", 8.20, 1.12, 0.30),
    "kormendy_ho2013": _build_relation("Kormendy & Ho 2013", 8.69, 1.17, 0.28),
    "kormendy_ho2013_dispersion": _build_relation("Kormendy & Ho 2013", 8.49, 4.38, 0.29, DISPERSION),
    "reines_volonteri2015": _build_relation(
        "Reines & Volonteri 2015", 7.45, 1.05, 0.24, imf="chabrier", caveat=UNCHECKED_IMF
    ),
}

HOST_FUNCTIONS = {
    "fontana2006": Publication(
        "Fontana et al. 2006",
        _build_schechter(11.16, -1.18, log_knee_z=(0.17, -0.07), slope_z=(-0.082,))
        | {"log_norm": math.log10(0.0035), "log_norm_z": -2.2},
        (0.4, 4.0),
        "salpeter",
    ),
    "baldry2012": Publication(
        "Baldry et al. 2012",
        {"kind": "double_schechter", "log_knee": 10.66, "slope": -0.35, "second_slope": -1.47}
        | {"log_ratio": math.log10(0.79 / 3.96), "log_norm": math.log10(3.96e-3)},
        (0.0, 0.06),
        "chabrier",
    ),
    "song2016": Publication(
        "Song et al. 2016",
        _build_binned_schechter((4, 10.50, -1.55), (5, 10.97, -1.70), (6, 10.72, -1.91)),
        (3.5, 6.5),
        "salpeter",
    ),
    "weibel2024": Publication(
        "Weibel et al. 2024",
        _build_binned_schechter(
            (4, 11.01, -1.79), (5, 10.26, -1.86), (6, 10.01, -1.95), (7, 10, -1.93), (8, 10, -2.16), (9, 10, -2)
        ),
        (3.5, 9.5),
        "kroupa",
    ),
    "lee2012": Publication(
        "Lee et al. 2012",
        _build_binned_schechter((4, 10.42, -1.49), (5, 10.46, -1.40)),
        (3.5, 5.5),
        "chabrier",
        caveat=f"These are jaxsel's fits to its binned points, not its published parameters. {UNCHECKED_IMF}",
    ),
    "bernardi2010": Publication(
        "Bernardi et al. 2010",
        _build_schechter(math.log10(113.78), 0.94 - 1, cutoff=1.85),
        LOCAL_REDSHIFTS,
        quantity=DISPERSION,
    ),
    "choi2007": Publication(
        "Choi et al. 2007",
        _build_schechter(math.log10(161), 2.32 - 1, cutoff=2.67),
        LOCAL_REDSHIFTS,
        quantity=DISPERSION,
    ),
}

EDDINGTON_RATIOS = {
    "schulze2015": Publication(
        "Schulze et al. 2015",
        {"kind": "schechter", "log_knee": -1.19, "slope": -0.29, "cutoff": 1.0},
        (1.1, 2.1),
        caveat="It is their Schechter function at its reference mass, as quoted: log λ has mean −1.71 and width 0.72.",
    ),
    "schulze2015_gaussian": Publication(
        "Schulze et al. 2015",
        {"kind": "gaussian", "mean": -1.1, "width": 0.39},
        (1.1, 2.1),
        caveat="It is a Gaussian that another work quotes for them. It has the moments of their Schechter function "
        "with a slope higher by 1, so it does not approximate 'schulze2015', whose mean is 0.6 dex lower.",
    ),
}


class PublishedPart(Part):
    """A part whose keys can come from a paper. Keys given beside `name` replace the paper's."""

    published: ClassVar[Mapping[str, Publication]] = {}

    name: str = option(
        "", description="Name of a set of [published values](published.md). Keys given beside it replace the paper's."
    )
    extrapolate: bool = option(
        False, description="Whether to allow redshifts outside the range for which `name` was published."
    )

    @classmethod
    def expand(cls, keys: ConfigTable) -> ConfigTable:
        if not (name := str(keys.get("name", ""))):
            return keys
        if name not in cls.published:
            raise UnknownNameError(f"unknown name {name!r}. {suggest_name(name, cls.published)}", "name")
        return cls.published[name].keys | keys

    @classmethod
    def find_outdated_keys(cls, keys: ConfigTable, change: ConfigTable) -> set[str]:
        """A new name replaces all published values, and a kind that is given without a name discards them."""
        old, new = (str(table.get("name", "")) for table in (keys, change))
        if not (new not in ("", old) or (old and "kind" in change and "name" not in change)):
            return set()
        papers = (cls.published[name].keys for name in (old, new) if name in cls.published)
        return {"name", "extrapolate"}.union(*papers)

    @property
    def source(self) -> Publication | None:
        return self.published.get(self.name)

    def check_redshifts(self, z: ArrayLike | None, key: str, subject: str = "the sample") -> list[str]:
        """Raise InputError if `z` is outside the published range, unless `extrapolate` is set. Return notes."""
        if (source := self.source) is None:
            return []
        notes = [describe_source(key, source.citation, source.caveat)]
        z = None if z is None else np.asarray(z)
        if source.z is None or (z is not None and source.z[0] <= np.min(z) and np.max(z) <= source.z[1]):
            return notes
        extent = "has no redshifts" if z is None else f"spans {np.min(z):g} to {np.max(z):g}"
        problem = f"{source.citation} holds for z = {source.z[0]:g} to {source.z[1]:g}, and {subject} {extent}."
        if not self.extrapolate:
            raise InputError(f"{problem} Choose another, set survey.z, or set {key}.extrapolate = true.", f"{key}.name")
        return [*notes, f"{problem} It is extrapolated."]
