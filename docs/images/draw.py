"""Draw readme.png and relation.png from mocks. It can be run from any directory."""

from pathlib import Path

import numpy as np

import jaxsel
from jaxsel.plots import canvas, primitives
from jaxsel.plots.canvas import AXIS_LABELS, BLUE, RED
from jaxsel.plots.options import HOST_MASS_LABEL

OUTPUT_DIRECTORY = Path(__file__).parent
TRUTH = {"alpha": 8.46, "beta": 1.05, "sigma": 0.34}
CONFIG = {
    "model": "relation",
    "imf": "salpeter",
    "relation": {"alpha": {"start": 8.3}, "beta": {"start": 1.0}, "sigma": {"start": 0.4}, "pivot": 11.0},
    "hosts": {"name": "fontana2006"},
    "mass_error": {"scatter": 0.3},
    "mock": {"z": 1.5, "log_host_err": 0.2, "truth": {"relation": TRUTH, "eddington": {"mean": -1.1, "width": 0.4}}},
}
METHODS = {"simple": ("Ordinary fit", RED), "joint": ("jaxsel", BLUE)}

parent_sample = jaxsel.load(CONFIG, changes={"survey.log_host_range": [9.8, np.inf], "mock.size": 5000}).mock()
survey = jaxsel.load(CONFIG, changes={"survey.log_lbol_min": 46.0, "mock.size": 300})
sample = survey.mock()
batch = survey.changed({"batch.sweep.method": list(METHODS)}).batch()

figure = canvas.NotebookFigure(figsize=(8.0, 3.9), layout="constrained")
panels = figure.subplot_mosaic([["sample", "alpha"], ["sample", "beta"]], width_ratios=[1.45, 1])
for axes in panels.values():
    canvas.style_axes(axes)

axes, log_host = panels["sample"], np.array([9.8, 12.2])
axes.plot(parent_sample["log_host"], parent_sample["log_mbh"], ".", ms=2, color="0.82", label="All quasars")
axes.plot(sample["log_host"], sample["log_mbh"], ".", ms=4, color="0.25", label="Bright enough to find")
for run, (_, colour) in enumerate(METHODS.values()):
    fits = batch.fits(run)["value"]  # the first is that of `sample`
    axes.plot(log_host, fits["relation.alpha"][0] + fits["relation.beta"][0] * (log_host - 11), c=colour, lw=2.5)
axes.plot(log_host, TRUTH["alpha"] + TRUTH["beta"] * (log_host - 11), "k--", lw=1.2, label="Truth")
axes.set(xlim=log_host, ylim=(6.6, 10.3), xlabel=HOST_MASS_LABEL, ylabel=AXIS_LABELS["log_mbh"])
canvas.set_title(axes, "One flux-limited mock")

for name in ("alpha", "beta"):
    key = f"relation.{name}"
    series = {
        label: (batch.get_converged_values(run)[key], colour) for run, (label, colour) in enumerate(METHODS.values())
    }
    primitives.draw_histograms(panels[name], series)
    panels[name].axvline(TRUTH[name], color="black", ls="--", lw=1.2)
    panels[name].set_yticks([])
    canvas.set_labels(panels[name], key)
canvas.set_title(panels["alpha"], "Fits to 1,000 such mocks")
canvas.add_legend(figure)
canvas.save_figure(figure, OUTPUT_DIRECTORY / "readme.png", dpi=120)

canvas.save_figure(jaxsel.Analysis(survey.setup, sample).fit().plot(), OUTPUT_DIRECTORY / "relation.png", dpi=110)
