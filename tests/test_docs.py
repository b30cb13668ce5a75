"""The manual's examples are run, in order, in an empty directory."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from cases import run_cli

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


@pytest.mark.slow
@pytest.mark.parametrize("page", ["fit", "batch", "sdss", "python", "extending", "predict", "compare"])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize("page", ["overmassive", "evolution", "mass_functions"])
def test_walkthroughs(page, shared_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in (shared_directory / "data").glob("*/*"):
        Path(path.name).symlink_to(path)
    run_page(page)
    assert list(tmp_path.glob("*.pdf")) and list(tmp_path.glob("*.tex"))


def run_page(page):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (DOCS_DIRECTORY / f"{page}.md").read_text("utf-8"), re.S | re.M)
    assert {"sh", "python"} & {language for language, _ in blocks}
    namespace = {"__name__": "example"}
    for language, text in blocks:
        if language == "toml" and (name := re.match(r"# (\S+\.toml)\n", text)):
            Path(name[1]).write_text(text)
        elif language == "python":
            exec(text, namespace)
        elif language == "sh":
            for line in text.splitlines():
                process = run_cli(*shlex.split(line)[1:])
                assert process.returncode == 0, (line, process.stderr)


def test_key_reference_is_up_to_date():
    assert runpy.run_path(str(DOCS_DIRECTORY / "keys.py"))["render_page"]() == (DOCS_DIRECTORY / "keys.md").read_text(
        "utf-8"
    )
