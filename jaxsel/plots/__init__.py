"""Figures of results. They do not use pyplot, so they leave matplotlib's backend and settings unchanged."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Unpack

import jax
from matplotlib.figure import Figure

from jaxsel.analysis.prediction import PopulationPrediction, RelationPrediction, build_prediction
from jaxsel.errors import InputError, suggest_name
from jaxsel.plots import batches, canvas, checks, estimates, offsets, population, relation, studies
from jaxsel.plots.options import PlotOptions, RelationStyle
from jaxsel.results import Batch, Fit, Posterior, Result, Study

__all__ = ["PlotOptions", "kinds", "plot", "save_all"]


def kinds(result: Result, **options: Unpack[PlotOptions]) -> list[str]:
    """List the figures that apply to a result.

    Args:
        result: A fit, posterior, batch or study.
        **options: See `PlotOptions`.

    Returns:
        The values that `kind` accepts in `Result.plot`, with the main figure first.

    Raises:
        InputError: If the fit failed.
    """
    return list(_select_plotters(result, None, options))


def plot(
    result: Result,
    path: str | Path | None = None,
    kind: str | None = None,
    *,
    overwrite: bool = False,
    **options: Unpack[PlotOptions],
) -> Figure:
    """Draw one figure of a result, as `Result.plot` does.

    Args:
        result: The result to draw.
        path: A .png or .pdf file to save the figure in.
        kind: One of `kinds(result)`; by default, the first.
        overwrite: Whether to replace a file that is an input, or is not jaxsel's own figure.
        **options: For a relation, see `PlotOptions`.

    Returns:
        A matplotlib figure.

    Raises:
        InputError: If the fit failed, `kind` does not apply, or `path` is protected or cannot be written.
    """
    if path is not None:
        canvas.check_figure_path(Path(path), result.list_input_paths(), overwrite)
    figure = _render_figure(result, next(iter(_select_plotters(result, kind, options).values())))
    if path is not None:
        canvas.save_figure(figure, Path(path))
    return figure


def save_all(
    result: Result, out: Path, kind: str | None = None, *, overwrite: bool = False, **options: Unpack[PlotOptions]
) -> list[Path]:
    """Save one kind of figure, or all. Nothing is written if any of the paths is refused.

    Args:
        result: The result to draw.
        out: The .png or .pdf file of the main figure. The others are saved beside it, as STEM_KIND.
        kind: The only figure to save.
        overwrite: Whether to replace a file that is an input, or is not jaxsel's own figure.
        **options: For a relation, see `PlotOptions`.

    Returns:
        The paths that were written.

    Raises:
        InputError: If the fit failed, `kind` does not apply, or a path is protected or cannot be written.
    """
    input_paths = result.list_input_paths()
    canvas.check_figure_path(out, input_paths, overwrite)
    plotters = _select_plotters(result, kind, options)
    paths = [out, *(out.with_stem(f"{out.stem}_{name}") for name in list(plotters)[1:])]
    for path in paths[1:]:
        canvas.check_figure_path(path, input_paths, overwrite)
    for path, plotter in zip(paths, plotters.values(), strict=True):
        canvas.save_figure(_render_figure(result, plotter), path)
    return paths


def _select_plotters(result: Result, kind: str | None, options: PlotOptions) -> canvas.Plotters:
    if isinstance(result, Fit | Posterior):
        plotters = _list_estimate_plotters(result, options)
    elif isinstance(result, Batch):
        plotters = batches.list_plotters(result)
    elif isinstance(result, Study):
        plotters = studies.list_plotters(result)
    else:
        raise InputError(f"A {result.kind} has no figure. Give the result of `fit`, `sample` or `batch`.")
    if options and "relation" not in plotters:
        raise InputError("applies only to a fit or a posterior with model = 'relation'.", next(iter(options)))
    if kind is not None and kind not in plotters:
        raise InputError(f"this {result.kind} has no figure {kind!r}. {suggest_name(kind, plotters)}", "kind")
    return plotters if kind is None else {kind: plotters[kind]}


def _list_estimate_plotters(result: Fit | Posterior, options: PlotOptions) -> canvas.Plotters:
    if result.status == "failed":
        raise InputError("The fit failed, so there is nothing to draw. Its notes give the cause.")
    prediction, style = build_prediction(result), None
    plotters: canvas.Plotters = {}
    if isinstance(prediction, RelationPrediction):
        style = RelationStyle.resolve(prediction, options)
        plotters["relation"] = functools.partial(relation.plot_relation, prediction, style)
        if offsets.has_offset_figure(prediction, style):
            plotters["offset"] = functools.partial(offsets.plot_offsets, prediction, style)
    elif isinstance(prediction, PopulationPrediction):
        plotters = population.list_plotters(prediction)
    return plotters | estimates.list_plotters(result) | {"checks": lambda: checks.plot_checks(prediction, style)}


@jax.enable_x64(True)
def _render_figure(result: Result, plotter: Callable[[], Figure]) -> Figure:
    figure = plotter()
    if not result.ok:
        figure.suptitle("Not converged", color=canvas.RED, size=canvas.FONT_SIZE)
    return figure
