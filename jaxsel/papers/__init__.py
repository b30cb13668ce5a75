"""Reproductions of the two papers that jaxsel follows, from bundled configs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax

from jaxsel.errors import InputError, suggest_name
from jaxsel.hardware import DeviceName, use_device
from jaxsel.papers import schulze_wisotzki, zhang_lu
from jaxsel.papers.output import ReproductionOutput
from jaxsel.progress import ProgressCallback, report_progress

__all__ = ["PAPERS", "ReproductionOutput", "reproduce"]


class Paper(NamedTuple):
    """The function that reproduces a paper, and the names of every output that it may write."""

    reproduce: Callable[[ReproductionOutput, Path | None, bool], None]
    figure_names: Sequence[str]
    table_names: Sequence[str]


PAPERS = {
    "schulze_wisotzki": Paper(schulze_wisotzki.reproduce, schulze_wisotzki.FIGURE_NAMES, schulze_wisotzki.TABLE_NAMES),
    "zhang_lu": Paper(zhang_lu.reproduce, zhang_lu.FIGURE_NAMES, zhang_lu.TABLE_NAMES),
}


def reproduce(
    paper: str,
    out: str | Path | None = None,
    data: str | Path | None = None,
    quick: bool = False,
    progress: bool | ProgressCallback = False,
    overwrite: bool = False,
    device: DeviceName = "auto",
) -> ReproductionOutput:
    """Run a paper's simulations and fits, and write results, figures and tables. Finished runs are reused.

    Args:
        paper: "schulze_wisotzki" or "zhang_lu".
        out: The output directory; by default, the paper's name.
        data: A directory of tables, or for zhang_lu the SDSS catalogue.
        quick: Whether to run only a few mocks.
        progress: Whether to report progress on standard error, or a callback.
        overwrite: Whether to replace files that are not jaxsel's own, and results of other settings or data.
        device: "cpu", "gpu", or "auto", which chooses for each run.

    Returns:
        The results, tables and figure names.

    Raises:
        InputError: If `paper` is unknown, `data` does not suit it, or an output is protected or cannot be written.
    """
    if paper not in PAPERS:
        raise InputError(f"There is no paper {paper!r}. {suggest_name(paper, PAPERS)}")
    data_path = None if data is None else Path(data).expanduser()
    if data_path and not data_path.exists():
        raise InputError(f"there is no file or directory {data_path}.", "--data")
    output_directory = Path(out or (f"{paper}_quick" if quick else paper)).expanduser()
    with use_device(device), report_progress(progress) as report, jax.enable_x64(True):
        output = ReproductionOutput(output_directory, report, overwrite, device)
        output.check_outputs(PAPERS[paper].figure_names, PAPERS[paper].table_names, [data_path] if data_path else [])
        if quick:
            output.notes.append("This quick run has too few mocks to measure anything. It only tests the pipeline.")
        PAPERS[paper].reproduce(output, data_path, quick)
    return output
