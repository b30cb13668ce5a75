"""Random tables, written in the styles of papers and archives, lose no row and change no value."""

import json
import random
from decimal import Decimal

import numpy as np
import pytest

from jaxsel.files.catalogue.formats import read_raw_table
from jaxsel.files.catalogue.layout import Layout

TABLE_COUNT = 60
TEXT_NOTATIONS = ["{v}", "{v}±{lo}", "<{v}", "{v}^+{hi}_-{lo}", "{v}e{n}", "{v}×10^{n}", "--", "nan"]
LATEX_NOTATIONS = [
    "{v}",
    r"${v} \pm {lo}$",
    r"$<$\,{v}",
    r"${v}_{{-{lo}}}^{{+{hi}}}$\tablenotemark{{1}}",
    r"${v}\substack{{+{hi}\\-{lo}}}$",
    r"$({v}\pm{lo})\times10^{{{n}}}$",
    r"\textbf{{{v}}}$^{{\rm a}}$",
    r"\nodata",
]
TITLES = ["", "Quasars\n\n", "# A comment\n", "The sample of 2024, as published\n\nCol. 1: name\n\n"]
ROW_ENDS = [" \\\\\n", "\\\\[2pt]\n", " \\\\ \\hline ", "\\\\ % 1 & 2 \\\\\n", "\\\\\n\\cutinhead{Type 2}\n"]
ROW_ENDS += ["\\\\\n\\multicolumn{2}{c}{$z>1$}\\\\\n", "\\tabularnewline\\noalign{\\smallskip}\n"]


def draw_cell(rng, notations):
    """Return a cell's text, and its value, lower error, upper error and limit flag."""
    notation = rng.choice(notations)
    numbers = {"v": f"{rng.uniform(-30, 30):.{rng.randint(0, 4)}f}", "n": rng.randint(-3, 46)}
    numbers |= {side: f"{rng.uniform(0, 2):.2f}" for side in ("lo", "hi")}
    exponent = numbers["n"] if "{n}" in notation else 0
    value, lower, upper = (
        float(Decimal(numbers[key]).scaleb(exponent)) if f"{{{key}}}" in notation else np.nan
        for key in ("v", "lo", "hi")
    )
    return notation.format(**numbers), (value, lower, lower if np.isnan(upper) else upper, "<" in notation)


def write_delimited(rng, header, rows):
    delimiter = rng.choice(",;\t| ")
    rows = [[f'"{row[0]}"' if delimiter == " " else row[0], *row[1:]] for row in rows]
    return rng.choice(TITLES) + "".join(delimiter.join(row) + rng.choice(["\n", "\n", "\n\n"]) for row in header + rows)


def write_aligned(rng, header, rows):
    widths = [max(map(len, column)) + 2 for column in zip(*header, *rows, strict=True)]
    align = rng.choice([str.ljust, str.rjust])
    return rng.choice(TITLES) + "".join("".join(map(align, row, widths)) + "\n" for row in header + rows)


def write_latex(rng, header, rows):
    head = "\\\\\n".join(" & ".join(row) for row in header)
    body = "".join(" & ".join(row) + rng.choice(ROW_ENDS) for row in rows)
    return rng.choice(
        [
            f"\\begin{{tabular}}{{lcc}}\\hline\n{head}\\\\ \\hline\n{body}\\end{{tabular}}",
            f"\\begin{{longtable}}{{lcc}}{head}\\\\ \\endfirsthead {head}\\\\ \\endhead\n{body}\\end{{longtable}}",
            f"\\begin{{deluxetable}}{{lcc}}\\tablehead{{{head}}}\\startdata\n{body}\\enddata\\end{{deluxetable}}",
            f"{head}\\\\\n{body}\\\\".replace("\\tabularnewline", "\\\\"),
        ]
    )


def write_json(rng, header, rows):
    return json.dumps([dict(enumerate(row)) for row in rows], indent=rng.choice([None, 1]))


@pytest.mark.parametrize("write", [write_delimited, write_aligned, write_latex, write_json])
def test_random_table_reads_back_exactly(tmp_path, write):
    for seed in range(TABLE_COUNT):
        rng = random.Random(seed)
        column_count, row_count = rng.randint(2, 4), rng.randint(4, 12)
        notations = LATEX_NOTATIONS if write is write_latex else TEXT_NOTATIONS
        cells = [[draw_cell(rng, notations) for _ in range(column_count)] for _ in range(row_count)]
        has_header = rng.random() < 0.7
        # Without a header, nothing shows whether two words that are aligned in every row are one cell.
        names = [f"NGC{rng.choice(['', ' ']) * (index > 0 or has_header)}{1000 + index}" for index in range(row_count)]
        header = [["name", *(f"x{index}" for index in range(column_count))]] * has_header
        if has_header and rng.random() < 0.5:
            header.append(["-", *["(km/s)"] * column_count])
        text = write(rng, header, [[name, *(cell[0] for cell in row)] for name, row in zip(names, cells, strict=True)])
        (tmp_path / "t").write_text(text, "utf-8")

        table = read_raw_table(Layout(), tmp_path / "t")
        assert table.get_text(0).tolist() == names, text
        for index in range(column_count):
            parsed = table.parse_numbers(index + 1)
            actual = np.transpose([parsed.values, parsed.lower_errors, parsed.upper_errors, parsed.is_limit])
            np.testing.assert_array_equal(actual, [row[index][1] for row in cells], err_msg=text)
            assert not parsed.is_unparsable.any(), text
            if write is not write_json:
                assert ("km/s" in table.get_unit(index + 1)) == (len(header) == 2), text
