"""Zhang & Lu, Figs. 7–9 and Table 2: its eight models on the samples of one catalogue."""

import dataclasses
import math
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxsel import bundled
from jaxsel.analysis import Analysis, load, study
from jaxsel.analysis.prediction import PopulationPrediction
from jaxsel.errors import InputError
from jaxsel.files.catalogue.formats import read_raw_table
from jaxsel.files.catalogue.source import TableSource
from jaxsel.files.config import read_toml
from jaxsel.papers.output import ReproductionOutput
from jaxsel.papers.runs import Run
from jaxsel.plots import canvas, population, studies

DR5_AREA_DEG2 = 4041.0  # of the uniformly selected quasars
QUICK_CHANGES: dict[str, object] = {"disc.kind": "power_law"}


def plan_posterior_run(analysis: Analysis, quick: bool) -> Run:
    """Return a run of the sampler, or if `quick`, a fit whose covariance approximates the posterior."""
    if quick:
        return Run(analysis.changed({"fit": {"starts": 2, "intervals": False}}), Analysis.fit)
    return Run(analysis, Analysis.sample)


@dataclasses.dataclass(frozen=True)
class CatalogueStudy:
    """The study `zhang_lu_sdss` on one catalogue, with a run for each variant that has its inputs."""

    analysis: Analysis
    variants: list[study.Variant]
    runs: dict[str, Run]

    @classmethod
    def plan(cls, output: ReproductionOutput, path: Path, quick: bool) -> Self:
        if path.is_dir():
            raise InputError("must be the catalogue's file, not a directory.", "--data")
        config, table = read_toml(bundled.find_config("zhang_lu_sdss")), read_raw_table(TableSource(), path)
        if all(table.find_column(name) is not None for name in ("z", "log_mbh", "line")):
            redshifts = table.parse_numbers(table.require_column("z", "--data")).values
            output.notes.append(_adapt_config(config, float(np.nanmin(redshifts))))
        analysis = load(config, path, QUICK_CHANGES | {"study.only": ["M11N2S"]} if quick else {})
        variants = study.build_variants(analysis, reads_data=True)
        runs = {
            _get_run_name(variant): plan_posterior_run(variant.analysis, quick)
            for variant in variants
            if variant.analysis
        }
        return cls(analysis, variants, runs)

    def save_outputs(self, output: ReproductionOutput) -> None:
        """Save the figures and the table, from the completed runs."""
        results = (output.results[name] for name in self.runs)
        combined = study.run_study(self.analysis, self.variants, lambda *_: next(results), lambda *_: None, None)
        output.save_figure("fig7", studies.plot_variants(combined))
        output.save_figure("fig8", studies.plot_efficiencies(combined))
        title = "The efficiency–mass relation of each model and sample"
        output.save_table("table2", title, combined.build_tables()[0].rows)

        completed = [variant for variant in self.variants if variant.analysis]
        selected = [variant for variant in completed if variant.names["model"] == completed[0].names["model"]]
        figure, panels = canvas.create_panels(len(selected), (2.9, 2.8))
        for axes, variant in zip(panels, selected, strict=True):
            if (result := output.get_estimate(_get_run_name(variant))).status != "failed":
                prediction = PopulationPrediction.from_result(result)
                population.draw_plane(axes, prediction, prediction.first_sample)
            canvas.set_title(axes, variant.label)
        canvas.add_legend(figure)
        output.save_figure("fig9", figure)

        names_by_reason: dict[str, list[str]] = {}
        for variant in self.variants:
            if variant.error:
                names_by_reason.setdefault(str(variant.error), []).append(_get_run_name(variant))
        output.skipped |= {", ".join(names): reason for reason, names in names_by_reason.items()}


def _get_run_name(variant: study.Variant) -> str:
    return "-".join(variant.names.values())


def _adapt_config(config: dict[str, Any], min_z: float) -> str:
    """Adapt `config` in place to a plain table with one mass and its `line` per quasar, and return a note."""
    # The first bin must not include redshifts that the table lacks.
    start_z = max(config["survey"]["z"][0], math.ceil(100 * min_z - 0.1) / 100)
    config["data"], config["survey"]["area_deg2"] = {}, DR5_AREA_DEG2
    for sample in config["study"]["variants"]["sample"].values():
        sample["data"] = {"where": {"line": sample["data"]["line"]}}
        sample["survey"]["z"][0] = max(sample["survey"]["z"][0], start_z)
    return (
        "The table is a substitute for the catalogue of Shen et al. 2011. Each quasar has the one mass that its "
        f"`line` names, with no cut on its error. The first bin starts at z = {start_z:g}. The area is taken as "
        f"DR5's {DR5_AREA_DEG2:,.0f} deg², which affects only black_holes.log_norm."
    )
