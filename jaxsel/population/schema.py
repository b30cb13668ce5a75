"""The columns that the population model reads, and the rows that it keeps."""

import numpy as np

from jaxsel.errors import InputError
from jaxsel.model import Column, RowMask, Rows, Schema
from jaxsel.population.mass_error import LINE_COLUMN, LINE_WAVELENGTHS
from jaxsel.population.population import LUMINOSITY_COLUMN, Population

UNMODELLED_CUT = "the likelihood does not model this cut, which biases the fit."
OBJECT_LIMIT_COLUMNS = ("log_l2500_min", "log_lbol_min")


class PopulationSchema(Schema[Population]):
    def list_columns(self) -> dict[str, Column]:
        flux_error = f"{UNMODELLED_CUT} Use survey.log_l2500_min or survey.i_mag."
        mass_error = f"{UNMODELLED_CUT} The population model needs every mass at each luminosity."
        z_error = f"{UNMODELLED_CUT} Use survey.z."
        mass_hint = "Name the column of log black-hole masses."
        columns = {
            "z": Column((0, 30), missing_hint="Name the column of redshifts.", filter_error=z_error),
            "log_mbh": Column((3, 12), missing_hint=mass_hint, filter_error=mass_error, is_measurement=True),
        }
        for name, valid_range, preferred in self.model.survey.rank_luminosity_columns(LUMINOSITY_COLUMN):
            columns[name] = Column(
                valid_range,
                filter_error=flux_error,
                superseded_by=preferred,
                is_primary_luminosity=name == LUMINOSITY_COLUMN,
            )
        columns["log_edd"] = Column(is_used=False, filter_error=mass_error)
        has_lines = bool(self.model.mass_error.lines)
        line_error = f"{UNMODELLED_CUT} The expected count is that of all lines. Use survey.z." if has_lines else ""
        columns[LINE_COLUMN] = Column(is_used=has_lines, filter_error=line_error, categories=LINE_WAVELENGTHS)
        return columns | {name: Column((30, 50)) for name in OBJECT_LIMIT_COLUMNS}

    def select_rows(self, rows: Rows) -> tuple[Rows, dict[str, RowMask]]:
        for name in rows.keys() & OBJECT_LIMIT_COLUMNS:
            raise InputError(
                "the expected count needs the area at each depth, which the objects' own limits do not give. List "
                f'them in survey.completeness, with kind = "fields", and set {name} = false here.',
                "data.columns",
            )
        if LUMINOSITY_COLUMN not in rows and "log_lbol" in rows:
            self.model.check_bolometric_correction("the column log_lbol")
        rows, excluded = self.model.survey.select_rows(rows, self.model.cosmology, LUMINOSITY_COLUMN)
        if LUMINOSITY_COLUMN not in rows:
            raise InputError(
                "the table has no luminosity. Name its column of log νL_ν at 2500 Å, or give i_mag or abs_i_mag.",
                f"data.columns.{LUMINOSITY_COLUMN}",
            )
        return rows, excluded

    def find_impossible_rows(self, rows: Rows) -> dict[str, RowMask]:
        log_l = np.asarray(self.model.host_light.subtract(np.asarray(rows[LUMINOSITY_COLUMN])))
        low, high = self.model.scan_luminosities().log_l_range
        reason = (
            f"has a luminosity that no allowed parameters can produce: the model's quasars have log νL_ν of {low:.1f} "
            f"to {high:.1f}, in erg/s. Check the unit, or widen black_holes.range or eddington.range"
        )
        return {reason: (log_l < low) | (log_l > high)} | self._find_rows_without_line(rows)

    def list_notes(self, rows: Rows) -> list[str]:
        return self.model.check_published_redshifts()

    def _find_rows_without_line(self, rows: Rows) -> dict[str, RowMask]:
        if not (error := self.model.mass_error).lines:
            return {}
        wavelengths = np.asarray(error.identify_lines(rows))
        no_range = (
            f"has a redshift in no line's range. Give the column {LINE_COLUMN}, or a z in each of mass_error.lines"
        )
        return {no_range: wavelengths == 0} | {
            f"has a mass from {name}. Add the table mass_error.lines.{name}": wavelengths == wavelength
            for name, wavelength in LINE_WAVELENGTHS.items()
            if name not in error.lines
        }
