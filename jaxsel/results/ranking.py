"""The result of `compare`."""

import copy
from typing import cast

from jaxsel.results.base import Result
from jaxsel.results.schema import CONVERGED_STATUSES, ComparisonSummary
from jaxsel.results.tables import Table, TableRow


class Comparison(Result):
    """A ranking of fits or of posteriors, which `jaxsel.compare` returns. It has no config, rows or figure."""

    kind = "comparison"
    _summary: ComparisonSummary

    def summary(self) -> ComparisonSummary:
        return copy.deepcopy(self._summary)

    def build_tables(self) -> list[Table]:
        models, tests = (cast(list[TableRow], self._summary[key]) for key in ("models", "tests"))
        subject, criterion = ("Fits", "AIC") if "aic" in models[0] else ("Posteriors", "evidence")
        # `NAME error` is rounded together with NAME.
        rows = [
            {key.replace("_error", " error"): cell for key, cell in model.items() if key != "status" or not self.ok}
            for model in models
        ]
        title = f"{subject} of {self._summary['n']:,} objects, in order of {criterion}"
        tables = [Table(title, rows, () if self.ok else ("Not every run converged.",))]
        return [*tables, Table("Likelihood-ratio tests of nested fits, with p from χ²", tests)] if tests else tables

    @property
    def ok(self) -> bool:
        """Whether every compared run converged."""
        return all(model["status"] in CONVERGED_STATUSES for model in self._summary["models"])
