"""The layout, style and saving that all figures share. Style is set on each artist, never in `rcParams`."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, TypedDict

import matplotlib
import numpy as np
from jaxtyping import Shaped
from matplotlib import cbook
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text

from jaxsel.errors import InputError, OutputError, replace_control_characters
from jaxsel.files.atomic import write_atomically
from jaxsel.files.outputs import FIGURE_METADATA, check_output
from jaxsel.results.labels import Labels

type Plotters = dict[str, Callable[[], Figure]]  # by kind of figure
type AxisSharing = bool | Literal["row", "col"]

# The palette of Okabe and Ito, which colour-blind readers can distinguish.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#777777", "#000000"
BLUE, RED, GREEN = COLOURS[:3]
MARKERS = "osD^vPX"
SINGLE_PANEL_SIZE, PANEL_SIZE = (4.6, 3.9), (2.5, 2.2)  # inches
LEGEND_ROW_HEIGHT = 0.17  # inches; a panel's size allows for two rows
SMALL_FONT_SIZE, FONT_SIZE = 8, 9  # points
AXIS_LABELS = {
    "z": "Redshift",
    "log_mbh": r"log $M_\mathrm{BH}$ [$M_\odot$]",
    "log_edd": r"log Eddington ratio $\lambda$",
    "log_lbol": r"log $L_\mathrm{bol}$ [erg s$^{-1}$]",
    "log_l2500": r"log $\nu L_\nu$(2500 Å) [erg s$^{-1}$]",
}
DEFAULT_LABELS = Labels()
DELTA_DEVIANCE_LABEL = "−2Δln L"


class LineStyle(TypedDict, total=False):
    """Keyword arguments of `Axes.plot`."""

    color: str
    marker: str
    ms: float
    ls: str | tuple[float, tuple[float, ...]]
    lw: float
    alpha: float


TRUTH_STYLE = LineStyle(color="black", ls="--", lw=1)


class NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Return the image for a notebook, which displays a plain Figure only after pyplot has been used."""
        self.savefig(image := io.BytesIO(), format="png", dpi=110)
        return image.getvalue()


def create_grid(
    row_count: int,
    column_count: int,
    panel_size: tuple[float, float] = PANEL_SIZE,
    sharex: AxisSharing = False,
    sharey: AxisSharing = False,
) -> tuple[Figure, Shaped[np.ndarray, "row column"]]:
    """Return a figure and the array of its axes."""
    size = column_count * panel_size[0] + 0.4, row_count * panel_size[1] + 0.4
    figure = NotebookFigure(figsize=size, layout="constrained")
    panels = figure.subplots(row_count, column_count, squeeze=False, sharex=sharex, sharey=sharey)
    for axes in panels.flat:
        style_axes(axes)
    return figure, panels


def create_panels(
    count: int, panel_size: tuple[float, float] = PANEL_SIZE, max_column_count: int = 4
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` axes, in rows of nearly equal length."""
    row_count = -(-count // max_column_count)
    figure, panels = create_grid(row_count, -(-count // row_count), panel_size)
    for unused_axes in panels.flat[count:]:
        unused_axes.remove()
    return figure, list(panels.flat[:count])


def style_axes(axes: Axes) -> None:
    axes.tick_params(which="both", direction="in", top=True, right=True, labelsize=SMALL_FONT_SIZE)
    axes.locator_params(nbins=5)
    for text in (axes.xaxis.label, axes.yaxis.label):
        text.set_fontsize(FONT_SIZE)


def assign_styles[T](series: Iterable[T]) -> Iterator[tuple[T, LineStyle]]:
    """Pair each of `series` with its own colour and marker."""
    triples = zip(series, itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    return ((item, LineStyle(color=colour, marker=marker)) for item, colour, marker in triples)


def escape_text(text: str) -> str:
    """Return matplotlib markup that displays `text` literally."""
    return replace_control_characters(text).replace("$", r"\$")


def check_markup(label: str, key: str) -> None:
    """Raise InputError if matplotlib cannot parse the mathematics in `label`."""
    try:
        if cbook.is_math_text(label):  # matplotlib displays any other text literally
            MathTextParser("path").parse(label)
    except ValueError as error:
        cause = replace_control_characters(str(error).strip().splitlines()[-1])
        raise InputError(f"{label!r} is not valid matplotlib mathtext: {cause}", key) from None


def set_labels(axes: Axes, x: str = "", y: str = "", labels: Labels = DEFAULT_LABELS, is_short: bool = False) -> None:
    """Label each axis that is given the name of a column or a parameter. With `is_short`, by its symbol alone."""
    for set_label, name in ((axes.set_xlabel, x), (axes.set_ylabel, y)):
        if name:
            set_label(AXIS_LABELS.get(name) or labels.format_parameter(name, escape_text, is_short), usetex=False)


def set_title(axes: Axes, *parts: str) -> None:
    """Join the `parts` that are not empty with colons."""
    _disable_markup(axes.set_title(": ".join(filter(None, parts)), size=FONT_SIZE))


def set_category_ticks(axis: Axis, names: Sequence[str], start: int = 0, **text_style: str | float) -> None:
    labels = [replace_control_characters(name) for name in names]
    positions = range(start, start + len(names))
    axis.set_ticks(positions, labels, minor=False, parse_math=False, usetex=False, **text_style)


def set_log_x_axis(axes: Axes, ticks: Sequence[float]) -> None:
    axes.set_xscale("log")
    if len(ticks) <= 7:
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_xticks([], minor=True)


def add_legend(figure: Figure) -> None:
    """Add one legend below the axes, with one entry for each distinct label in any of them."""
    handles: dict[str, Artist] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            handles.setdefault(label, handle)
    if not handles:
        return
    widths = np.array([0.6 + 0.057 * len(label) for label in handles])  # approximate, in inches
    layouts = (np.array_split(widths, column_count) for column_count in range(len(widths), 0, -1))
    fitting_layouts = (columns for columns in layouts if sum(map(max, columns)) < figure.get_figwidth())
    row_count = len(next(fitting_layouts, [widths])[0])
    figure.set_figheight(figure.get_figheight() + LEGEND_ROW_HEIGHT * max(row_count - 2, 0))
    legend = figure.legend(
        handles.values(),
        handles,
        loc="outside lower center",
        ncols=-(-len(widths) // row_count),
        frameon=False,
        fontsize=SMALL_FONT_SIZE,
    )
    for text in legend.get_texts():
        _disable_markup(text)


def check_figure_path(path: Path, input_paths: Iterable[Path] = (), overwrite: bool = False) -> None:
    if path.suffix.lower() not in FIGURE_METADATA:
        raise OutputError(f"Cannot write {path}: a figure's name must end in .png or .pdf.")
    check_output(path, "figure", input_paths, overwrite)


def save_figure(figure: Figure, path: Path, dpi: int = 200) -> None:
    suffix = path.suffix.lower()
    # Journals reject matplotlib's default Type 3 fonts, and only rcParams selects the font type.
    with write_atomically(path) as temporary_path, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary_path, format=suffix[1:], dpi=dpi, metadata=FIGURE_METADATA[suffix])


def _disable_markup(text: Text) -> None:
    """Render `text` literally, since it may contain names from the user's config."""
    text.set(text=replace_control_characters(text.get_text()), parse_math=False, usetex=False)
