import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from cases import LINEAR_CONFIG, run_cli

import jaxsel
from jaxsel.errors import InputError
from jaxsel.files.catalogue.inspection import Inspection

VIZIER_TEXT = "Name;MBH;e_MBH;logMstar;e_logMstar\n;10+6Msun;10+6Msun;[Msun];[Msun]\n---;---;---;---;---\n"
VIZIER_TEXT += "a;100;10;10.5;0.1\nb;1000;10;11.5;0.1\n"


def test_report_and_suggested_table_describe_the_file(tmp_path):
    (path := tmp_path / "t.txt").write_text(VIZIER_TEXT)
    inspection = Inspection.read(path, {"data.delimiter": ";"})
    assert (inspection.format, inspection.header_line, inspection.row_count) == ("text", 1, 2)
    assert inspection.summarise()["columns"][1] == {
        "name": "MBH",
        "unit": "10+6Msun",
        "first_cells": ["100", "1000"],
        "number_count": 2,
        "missing_count": 0,
        "text_count": 0,
    }
    rows = jaxsel.load(LINEAR_CONFIG | tomllib.loads(inspection.data_table)).catalogues.by_sample[""].rows
    assert [*rows["log_mbh"], *rows["log_host"], *rows["log_host_err"]] == pytest.approx([8, 9, 10.5, 11.5, 0.1, 0.1])


def test_command_takes_layout_keys():
    path = Path(__file__).parents[2] / "tables/latex_second_table/t.tex"
    refusal = run_cli("inspect", path)
    assert refusal.returncode == 2 and "2 tables" in refusal.stderr
    assert json.loads(run_cli("inspect", path, "--set", "table=1", "--json").stdout)["row_count"] == 12
    assert "Rows: 8" in run_cli("inspect", path, "--set", "data.table=0").stdout


def test_names_stay_text(tmp_path):
    name = 'mbh "\\\n[x]\x1b[2J\x9b\u202e\U0001f600'
    (path := tmp_path / 'a"\\b.json').write_text(json.dumps([{name: 1e8, "mstar\n": "\x1b", "mdyn\n": [1, 2]}]))
    inspection = Inspection.read(path, {})
    data = tomllib.loads(inspection.data_table)["data"]
    assert (data["path"], data["columns"]["mbh"]) == (str(path), name)
    assert inspection.format_text().replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"tabel": 1}, "Did you mean 'table'"), ({"header": "x"}, "header: "), ({"delimiter": ";;"}, "one character")],
)
def test_invalid_key_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        Inspection.read(Path("t.txt"), overrides)


def test_inspection_does_not_import_large_libraries(tmp_path):
    (path := tmp_path / "t.txt").write_text("z,log_mbh\n1,8\n")
    program = (
        "import sys; from jaxsel.files.catalogue.inspection import Inspection, Path\n"
        "Inspection.read(Path(sys.argv[1]), {})\n"
        "print(sorted({'jax', 'astropy', 'pyarrow', 'pylatexenc', 'python_calamine'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True).strip() == "[]"
