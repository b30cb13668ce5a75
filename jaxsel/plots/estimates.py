"""Figures of the parameters of a fit or a posterior, of any model."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from jaxsel.plots import canvas, influence
from jaxsel.plots.canvas import BLUE, DELTA_DEVIANCE_LABEL, RED
from jaxsel.results import Fit, Posterior
from jaxsel.results.labels import Labels
from jaxsel.results.numbers import format_estimate

CONTOUR_DASHES = ("-", "--", ":", "-.")
MAX_CONTOUR_DISTANCE = 10  # from the best fit, in standard errors; an open contour may reach much further


def list_plotters(result: Fit | Posterior) -> canvas.Plotters:
    if isinstance(result, Posterior):
        return {"corner": lambda: plot_corner(result), "trace": lambda: plot_trace(result)}
    summary = result.summary()
    plotters: canvas.Plotters = {}
    if result.arrays["profiles"]:
        plotters["profiles"] = lambda: plot_profiles(result)
    if summary.get("contours"):
        plotters["contours"] = lambda: plot_contours(result)
    if summary.get("samples"):
        plotters["samples"] = lambda: influence.plot_samples(result)
    return plotters


def plot_profiles(fit: Fit) -> Figure:
    from scipy.interpolate import PchipInterpolator

    summary, profiles = fit.summary(), fit.arrays["profiles"]
    levels = [level for level in summary.get("levels", []) if level["delta_deviance"] > 1.1]
    top = max([3.2 if "calibrated" in summary else 2.2, *(1.15 * level["delta_deviance"] for level in levels)])
    figure, panels = canvas.create_panels(len(profiles))
    for axes, (name, points) in zip(panels, profiles.items(), strict=True):
        (values, delta_deviance), best = points.T, fit.values[name]
        axes.plot(values, delta_deviance, "o", color=BLUE, ms=3.5, label="Fitted points of the profile")
        # The signed square root of −2Δln L is nearly linear, so a few points determine it.
        nodes, indices = np.unique(values, return_index=True)
        if len(nodes) > 1:
            signed_root = PchipInterpolator(nodes, np.sign(nodes - best) * np.sqrt(delta_deviance[indices].clip(0)))
            axes.plot(x := np.linspace(nodes[0], nodes[-1], 200), signed_root(x) ** 2, color=BLUE, lw=1.2)
        if error := summary["parameters"][name]["error"]:
            x = np.sqrt(top) * np.linspace(-1, 1, 65)
            axes.plot(best + error * x, x**2, color="0.6", ls="--", lw=0.9, label="Standard error")
        axes.axhline(1, color="black", lw=0.6, ls=":", label=f"{DELTA_DEVIANCE_LABEL} = 1")
        calibrated = summary.get("calibrated", {}).get(name)
        for end in (calibrated["lower"], calibrated["upper"]) if calibrated else ():
            if end is not None:
                axes.axvline(end, color=RED, lw=0.8, label="68%, calibrated on mocks")
        for level, dashes in zip(levels, itertools.cycle(CONTOUR_DASHES[::-1])):
            axes.axhline(level["delta_deviance"], color="0.4", lw=0.6, ls=dashes, label=_format_level(level["level"]))
        axes.set_ylim(0, top)
        canvas.set_labels(axes, name, DELTA_DEVIANCE_LABEL, Labels.from_config(fit.config))
    canvas.add_legend(figure)
    return figure


def plot_contours(fit: Fit) -> Figure:
    """Draw the profile-likelihood contours of each pair in `fit.contours`."""
    contours, parameters = fit.summary()["contours"], fit.parameters
    pairs = list(dict.fromkeys(tuple(contour["parameters"]) for contour in contours))
    dashes = dict(zip(sorted({contour["level"] for contour in contours}), itertools.cycle(CONTOUR_DASHES)))
    figure, panels = canvas.create_panels(len(pairs), (3.2, 3.0), 3)
    for index, contour in enumerate(contours):
        axes, vertices = panels[pairs.index(tuple(contour["parameters"]))], fit.arrays["contours"][str(index)].T
        label = _format_level(contour["level"]) + ("" if contour["is_closed"] else ", cut at a bound or unbounded")
        axes.fill(*vertices, color=BLUE, alpha=0.12, lw=0)
        axes.plot(*vertices, color=BLUE, lw=1.2, ls=dashes[contour["level"]], label=label)
    for axes, pair in zip(panels, pairs, strict=True):
        axes.plot(*(fit.values[name] for name in pair), "k+", ms=8, label="Best fit")
        is_closed = all(contour["is_closed"] for contour in contours if tuple(contour["parameters"]) == pair)
        for name, (low, high), key in zip(pair, (axes.get_xlim(), axes.get_ylim()), ("xlim", "ylim"), strict=True):
            if not is_closed and (error := parameters[name]["error"]):
                distance = MAX_CONTOUR_DISTANCE * error
                axes.set(**{key: (max(low, fit.values[name] - distance), min(high, fit.values[name] + distance))})
        canvas.set_labels(axes, pair[0], pair[1], Labels.from_config(fit.config))
    canvas.add_legend(figure)
    return figure


def plot_corner(posterior: Posterior) -> Figure:
    import corner

    draws, labels = posterior.draws, Labels.from_config(posterior.config)
    size = 1.0 + len(draws) * (1.6 if len(draws) < 7 else 1.35)
    figure = canvas.NotebookFigure(figsize=(size, size))
    columns = np.array([values.ravel() for values in draws.values()])
    corner.corner(
        columns.T,
        fig=figure,
        color=BLUE,
        range=np.quantile(columns, [0.0005, 0.9995], axis=1).T + np.abs(columns[:, :1]) * [-1e-9, 1e-9],
        levels=(0.683, 0.954),
        quantiles=(0.159, 0.5, 0.841),
        smooth=0.8,
        bins=30,
        max_n_ticks=4,
        plot_datapoints=False,
        plot_density=False,
        fill_contours=True,
        quiet=True,
    )
    panels = np.reshape(np.array(figure.axes, object), (len(draws), len(draws)))
    for index, name in enumerate(draws):
        canvas.set_labels(panels[-1, index], x=name, labels=labels, is_short=True)
        canvas.set_labels(panels[index, 0], y=name if index else "", labels=labels, is_short=True)
        entry = posterior.parameters[name]
        title = format_estimate(posterior.values[name], entry["lower"], entry["upper"])
        panels[index, index].set_title(title, size=canvas.FONT_SIZE)
    for axes in figure.axes:
        axes.tick_params(labelsize=canvas.SMALL_FONT_SIZE)
        for text in (axes.xaxis.label, axes.yaxis.label):
            text.set_fontsize(canvas.SMALL_FONT_SIZE)
    figure.subplots_adjust(0.8 / size, 0.8 / size, 1 - 0.15 / size, 1 - 0.45 / size, 0.06, 0.06)
    figure.align_labels()
    return figure


def plot_trace(posterior: Posterior) -> Figure:
    draws, diverging = posterior.draws, posterior.arrays["sample_stats"]["diverging"] > 0
    chain_count, draw_count = diverging.shape
    figure, panels = canvas.create_panels(len(draws), (3.6, 1.6), 2)
    for axes, (name, entry) in zip(panels, posterior.parameters.items(), strict=True):
        for chain, style in canvas.assign_styles(range(chain_count)):
            label = f"Chain {chain + 1}" if chain_count <= len(canvas.COLOURS) else None
            axes.plot(draws[name][chain], color=style["color"], lw=0.4, alpha=0.7, rasterized=True, label=label)
        if diverging.any():
            axes.plot(np.nonzero(diverging)[1], draws[name][diverging], "kx", ms=3, mew=0.6, label="Divergent")
        r_hat, ess = np.array([entry["r_hat"], entry["ess"]], float)
        canvas.set_title(axes, f"R-hat {r_hat:.3f}, ESS {ess:.0f}")
        canvas.set_labels(axes, y=name, labels=Labels.from_config(posterior.config), is_short=True)
        axes.set(xlim=(0, draw_count), xlabel="Draw")
    canvas.add_legend(figure)
    return figure


def _format_level(level: float) -> str:
    return f"{100 * level:.4g}%"
