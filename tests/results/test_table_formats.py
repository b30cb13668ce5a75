"""Significant figures, LaTeX, and the grouping of notes."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import jaxsel
from jaxsel import bundled
from jaxsel.notes import describe_imf_shift, describe_source
from jaxsel.parts.tree import iter_parameters
from jaxsel.results import Batch, Fit, Posterior
from jaxsel.results.labels import SYMBOLS, Labels
from jaxsel.results.latex import escape_text, format_latex
from jaxsel.results.numbers import format_estimate
from jaxsel.results.tables import Table, format_text

RUN_METADATA = {"seed": 0, "rows": {}, "device": "cpu", "config": {"model": "relation"}}
ENTRY = {"value": 8.4612, "error": 0.08, "lower": 8.3871, "upper": 8.5549}
SPECIAL_LABELS = [r"_ % & # $ \ { } ~ ^ < > | \input{x}", " [1]", "*", "Juodžbalis ą σ λ ≥ ☉ Å", "黑洞 🙂 Ж", "a\n\nb"]


def build_fit(parameters, status="converged", config=None):
    summary = {"n": 10, "status": status, "log_likelihood": -1.0, "aic": 4.0, "bic": 5.0, "notes": []}
    return Fit.create(summary | {"parameters": parameters}, {}, **RUN_METADATA | {"config": config or {}})


def export_latex(result, directory):
    result.export(directory / "table.tex")
    return (directory / "table.tex").read_text()


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ((8.4612, 8.3871, 8.5549), "$8.461^{+0.094}_{-0.074}$"),
        ((0.0012346, 0.0012, 0.00129), "$0.001235^{+0.000055}_{-0.000035}$"),
        ((12345.0, 11000.0, 13000.0), "$12340^{+660}_{-1340}$"),
        ((2.5e-7, 2.26e-7, 2.81e-7), r"$(2.50^{+0.31}_{-0.24}) \times 10^{-7}$"),
        ((-0.001, -0.6, 0.7), "$0.00^{+0.70}_{-0.60}$"),
        ((1.0, 0.9001, 1.0999), "$1.00^{+0.10}_{-0.10}$"),
        ((0.01, 0.01 - 1e-12, 0.13), "$0.01^{+0.12}_{-0.00}$"),
        ((0.3, None, 0.55), r"$0.30^{+0.25}_{\cdots}$"),
        ((0.0, 0.0, 0.0), "$0.00^{+0.00}_{-0.00}$"),
    ],
)
def test_estimate_is_rounded_to_its_errors(numbers, expected):
    assert format_estimate(*numbers) == expected


@pytest.mark.parametrize("scale", [1e-12, 1e-6, 1e-3, 1, 1e3, 1e9])
@pytest.mark.parametrize("relative_error", [0.3, 1e-6])
def test_printed_numbers_resolve_the_error_at_any_scale(scale, relative_error):
    value, error = 1.23456789 * scale, 1.23456789 * scale * relative_error
    entry = {"value": value, "error": error, "lower": value - error, "upper": value + error}
    cells = repr(build_fit({"relation.beta": entry})).splitlines()[-1].split()[1:]
    assert list(map(float, cells)) == pytest.approx(list(entry.values()), abs=0.05 * error, rel=0)
    assert max(map(len, cells)) <= 14


def test_latex_has_symbols_and_intervals(tmp_path):
    parameters = {
        "relation.sigma": ENTRY,
        "samples.a_b.eddington.width": {"value": 0.4, "error": 0.052},
        "hosts.my_slope": ENTRY | {"lower": None, "not_found": "lower"},
    }
    lines = export_latex(build_fit(parameters), tmp_path).splitlines()
    assert r"Scatter $\sigma$ [dex] & $8.461^{+0.094}_{-0.074}$ \\" in lines
    assert r"Width $\sigma_\lambda$ [dex] (a\_b) & $0.400 \pm 0.052$ \\" in lines
    assert r"hosts.my\_slope & $8.461^{+0.094}_{\cdots}$ \\" in lines


def test_plain_regression_has_no_astronomical_units(tmp_path):
    fit = build_fit({"relation.sigma": ENTRY, "hosts.mean": ENTRY}, config={"eddington": {"kind": "none"}})
    latex = export_latex(fit, tmp_path)
    assert "dex" not in latex and r"Mean $\bar{x}$" in latex


def test_latex_reports_a_run_that_did_not_converge(tmp_path):
    def is_reported(result):
        return "did not converge" in export_latex(result, tmp_path).partition("\n")[2]  # after the comment

    parameters = {"relation.alpha": ENTRY}
    chains = {"n": 10, "status": "not_converged", "draws": 40, "divergences": 0, "parameters": parameters}
    run = {"sweep": {}, "realisations": 10, "status": {"converged": 7, "failed": 3}, "parameters": parameters}
    assert not is_reported(build_fit(parameters))
    assert is_reported(build_fit(parameters, "not_converged"))
    assert is_reported(build_fit({"relation.alpha": {"value": None, "error": None}}, "failed"))
    assert is_reported(Posterior.create(chains, {}, **RUN_METADATA))
    assert is_reported(Batch.create({"runs": [run]}, {}, **RUN_METADATA))


def test_bundled_parameters_have_distinct_symbols():
    for config_name in bundled.list_configs():
        names = [name for name, _ in iter_parameters(jaxsel.load(config_name).setup.model)]
        labels = [Labels().format_parameter(name, str, is_short=True) for name in names]
        assert [label for label in labels if not label.startswith("$")] == [], config_name
        assert len(set(labels)) == len(labels), config_name


@pytest.mark.parametrize("label", SPECIAL_LABELS)
def test_escaped_text_is_ascii_without_active_characters(label):
    escaped = escape_text(label)
    assert escaped.isascii() and escaped.isprintable() and not escaped.lstrip().startswith(("[", "*"))
    assert not re.search(r"(?<!\\)[_%&#~^]|\\input", escaped)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex")
def test_latex_compiles_with_any_label(tmp_path):
    labels = [*SPECIAL_LABELS, *("".join(map(chr, range(start, start + 64))) for start in range(0, 0x2400, 64))]
    rows = [{label: label, "parameter": f"samples.{label}.relation.alpha", **ENTRY} for label in SPECIAL_LABELS]
    tables = [
        Table(SPECIAL_LABELS[0] + SPECIAL_LABELS[-1], rows, tuple(SPECIAL_LABELS)),
        Table("", [{"parameter": name, **ENTRY} for name in [*SYMBOLS, *labels]]),
        *(jaxsel.read(path).build_tables()[0] for path in (Path(__file__).parents[1] / "format_1").glob("*.h5")),
    ]
    body = "\n".join(format_latex(table, Labels()) for table in tables)
    (tmp_path / "a.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "a.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert process.returncode == 0, process.stdout[-1000:]


def test_sources_are_printed_once_and_apart_from_warnings():
    sources = [describe_source("hosts", "Fontana et al. 2006", ""), describe_imf_shift("hosts", -0.24, "a", "b")]
    warning = "relation.beta has no upper limit: its profile is flat."
    notes = [f"{sample}: {source}" for sample in ("near", "far") for source in sources]
    assert format_text([], [notes[0], warning, *notes[1:]]).splitlines() == [
        "Published values",
        *(f"  near, far: {source}" for source in sources),
        "",
        "Warnings",
        f"  {warning}",
    ]
