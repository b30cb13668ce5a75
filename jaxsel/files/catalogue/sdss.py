"""Presets for the published SDSS quasar catalogues of Shen et al. (2011) and Wu & Shen (2022)."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from jaxsel.errors import InputError
from jaxsel.files.catalogue.cells import RawTable, RowMask, RowValues
from jaxsel.files.catalogue.mapped_table import MappedColumn
from jaxsel.files.catalogue.settings import Data
from jaxsel.parts.photometry import LUMINOSITY_COLUMNS, Photometry


@dataclasses.dataclass(frozen=True)
class Release:
    """The column names of one distribution of a catalogue. A missing value is 0 or NaN, and a missing error is −1."""

    z: str
    masses: Mapping[str, str]  # by `data.line`
    error_template: str  # formats a mass column's name into that of its error
    name: str  # the object's name
    luminosities: Mapping[str, str]  # by jaxsel's column name
    abs_i_mag: str = ""  # M_i(z=2); empty, like the next two, if the catalogue has no such column
    i_mag: str = ""  # dereddened
    uniform: str = ""  # 1 for uniformly targeted quasars


RELEASES = {
    "shen2011": [
        Release(  # the authors' FITS file
            z="REDSHIFT",
            masses={"fiducial": "LOGBH", "hbeta": "LOGBH_HB_VP06", "mgii": "LOGBH_MGII_S10", "civ": "LOGBH_CIV_VP06"},
            error_template="{}_ERR",
            name="SDSS_NAME",
            luminosities={"log_lbol": "LOGLBOL"},
            abs_i_mag="MI_Z2",
            i_mag="UGRIZ_DERED",
            uniform="UNIFORM_TARGET",
        ),
        Release(  # VizieR
            z="z",
            masses={"fiducial": "logBH", "hbeta": "logBHHV", "mgii": "logBHMS", "civ": "logBHCV"},
            error_template="e_{}",
            name="SDSS",
            luminosities={"log_lbol": "logLbol"},
            abs_i_mag="iMAG",
            i_mag="imag0",
            uniform="Uni",
        ),
    ],
    "wu2022": [
        Release(
            z="Z_SYS",
            masses={"fiducial": "LOGMBH", "hbeta": "LOGMBH_HB", "mgii": "LOGMBH_MGII", "civ": "LOGMBH_CIV"},
            error_template="{}_ERR",
            name="SDSS_NAME",
            luminosities={"log_lbol": "LOGLBOL", "log_l2500": "LOGL2500"},
        )
    ],
}


@dataclasses.dataclass
class Preset:
    """A published catalogue's defaults for `data.columns`, and masks of the rows to exclude, by reason."""

    columns: dict[str, object] = dataclasses.field(default_factory=dict)
    outside_sample_masks: dict[str, RowMask] = dataclasses.field(default_factory=dict)
    # Members of the sample without a usable measurement. They are counted only inside the survey's limits.
    unusable_masks: dict[str, RowMask] = dataclasses.field(default_factory=dict)


def build_preset(table: RawTable, catalogue: str, settings: Data, luminosity_name: str | None) -> Preset:
    """Identify a catalogue's columns in `table`, including the luminosity `luminosity_name` unless it is None."""
    releases = RELEASES[catalogue]
    release = next((release for release in releases if table.find_column(release.z) is not None), None)
    if release is None:
        expected = " or ".join(release.z for release in releases)
        suggestion = table.suggest_column_name(expected)
        raise InputError(f"the table is not {catalogue}: it has no {expected}. {suggestion}", "catalogue")

    def has_column(name: str) -> bool:
        # In any other letter case, iMAG is the apparent magnitude.
        return name in table.names if name == "iMAG" else bool(name) and table.find_column(name) is not None

    def require_values(name: str) -> RowValues:
        if not has_column(name):
            advice = "Download the catalogue with that column, or remove this key if the table is another one."
            raise InputError(f"the table has no column {name!r}, which {catalogue} needs. {advice}", "catalogue")
        return table.parse_numbers(table.require_column(name, "catalogue")).values

    mass_name = release.masses[settings.line]
    error_name = release.error_template.format(mass_name)
    preset = Preset({"z": release.z, "log_mbh": mass_name, "log_mbh_err": error_name})
    errors = require_values(error_name)
    preset.unusable_masks[f"no {settings.line} mass"] = ~(require_values(mass_name) > 0) | ~(errors >= 0)
    preset.unusable_masks[f"mass error above {settings.max_mass_error:g} dex"] = errors > settings.max_mass_error

    if luminosity_name == "log_l2500" and release.abs_i_mag:
        magnitudes, derived_name = require_values(release.abs_i_mag), f"log L2500 from {release.abs_i_mag}"
        luminosities = Photometry().convert(np.where(magnitudes == 0, np.nan, magnitudes), "abs_i_mag", luminosity_name)
        table.add_column(derived_name, np.asarray(luminosities))
        preset.columns[luminosity_name] = derived_name
    elif luminosity_name and luminosity_name in release.luminosities:
        require_values(release.luminosities[luminosity_name])  # rejects a partial download
        preset.columns[luminosity_name] = release.luminosities[luminosity_name]

    if has_column(release.abs_i_mag):
        preset.columns["abs_i_mag"] = release.abs_i_mag
    if release.i_mag and (index := table.find_column(release.i_mag)) is not None:
        preset.columns["i_mag"] = release.i_mag + ("[3]" if np.ndim(table.columns[index]) == 2 else "")
    elif release.i_mag and "i_mag" not in table.names:
        preset.columns["i_mag"] = False  # the name would match iMAG, which is absolute, or imag, which is reddened
    if has_column(release.name):
        preset.columns["name"] = release.name
    if settings.uniform and release.uniform:
        preset.outside_sample_masks["not uniformly targeted"] = require_values(release.uniform) != 1
    else:
        table.notes.append(
            f"{'All quasars are used' if release.uniform else f'{catalogue} has no uniform flag'}, and they were "
            "targeted in many ways: a flux limit alone does not describe their selection."
        )
    return preset


def find_null_luminosities(columns: Mapping[str, MappedColumn]) -> dict[str, RowMask]:
    """Return, by reason, masks of the rows with a catalogue null in a luminosity column of `columns`."""
    masks: dict[str, RowMask] = {}
    for name in (name for name, _ in LUMINOSITY_COLUMNS if name in columns):
        cells, reason = columns[name].cells, "no i magnitude" if name == "i_mag" else "no luminosity"
        is_null = cells.values == 0 if name.startswith("abs_") else cells.values <= 0
        masks[reason] = masks.get(reason, False) | is_null | cells.is_blank
    return masks
