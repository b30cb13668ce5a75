"""The setup of the mocks of an analysis that was loaded from a fit or a posterior."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from jaxsel.analysis.result_truth import drop_fitted_tables, read_estimate
from jaxsel.analysis.row_layout import unpack_result_rows
from jaxsel.analysis.setup import Setup
from jaxsel.files.config import serialise_config
from jaxsel.files.overrides import expand_dotted_keys
from jaxsel.model import UNNAMED_SAMPLE
from jaxsel.parts.tree import get_free_parameters
from jaxsel.results import Estimate


@dataclasses.dataclass(frozen=True)
class Forecast:
    """A result, and the changes that were made to its config since it was loaded."""

    result: Estimate
    changes: tuple[Mapping[str, object], ...]

    def add_changes(self, changes: Mapping[str, object]) -> Self:
        return dataclasses.replace(self, changes=(*self.changes, changes))

    def build_setup(self, base_directory: Path) -> Setup:
        """Return the changed config, in which the fitted values are the truth and the sample supplies the defaults."""
        result, config = read_estimate(self.result, base_directory), serialise_config(self.result.config)
        # A fit of a mock still holds that mock's truth.
        config["mock"]["truth"] = drop_fitted_tables(expand_dotted_keys(config["mock"]["truth"]), [*result.values])
        setup = Setup.parse(config, base_directory, *self.changes)
        free_names = get_free_parameters(setup.build_truth_with_free())
        defaults: dict[str, object] = {
            f"mock.truth.{name}": value for name, value in result.best.items() if name in free_names
        }

        rows = unpack_result_rows(Setup.parse(config, base_directory).model, result.rows)
        for sample, model in setup.model.split_by_sample().items():
            if sample in rows:
                changes = model.simulation.imitate_sample(
                    rows[sample], setup.mock[sample], setup.data[sample].constants
                )
                prefix = "" if sample == UNNAMED_SAMPLE else f"samples.{sample}."
                defaults |= {prefix + key: value for key, value in changes.items()}
        return setup.changed(serialise_config(defaults))
