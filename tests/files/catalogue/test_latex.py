import numpy as np
import pytest

from jaxsel.errors import InputError
from jaxsel.files.catalogue.cell_text import parse_cell
from jaxsel.files.catalogue.formats import read_raw_table
from jaxsel.files.catalogue.latex_text import convert_cell
from jaxsel.files.catalogue.layout import Layout

NAN = np.nan
ROWS = "A & 1.5 & 2.5 \\\\\nB & 3.5 & 4.5 \\\\\n"


@pytest.fixture
def read_latex(tmp_path):
    def read_source(source, **keys):
        (tmp_path / "t.tex").write_text(source, "utf-8")
        return read_raw_table(Layout(**keys), tmp_path / "t.tex")

    return read_source


def wrap_tabular(body):
    return "\\begin{tabular}{lcc}\n" + body + "\\end{tabular}\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"$-$7.4", (-7.4, NAN, NAN, 0)),
        (r"--23.4", (-23.4, NAN, NAN, 0)),
        (r"\phn7.4\phantom{0}\tablenotemark{1}", (7.4, NAN, NAN, 0)),
        (r"\textcolor{red}{\bf 7.4}$^{\rm a,b}$", (7.4, NAN, NAN, 0)),
        (r"$7.4^{\dagger} \pm 0.1$\footnote{See 2020 \& 2021}", (7.4, 0.1, 0.1, 0)),
        (r"$7.4_{-0.1}^{+0.2}$$^{*}$", (7.4, 0.1, 0.2, 0)),
        (r"${7.4}\,^{+\,0.2}_{-\,0.1}$", (7.4, 0.1, 0.2, 0)),
        (r"7.4$^{0.2}_{0.1}$", (7.4, 0.1, 0.2, 0)),
        (r"$7.4\substack{+0.2 \\ -0.1}$", (7.4, 0.1, 0.2, 0)),
        (r"$(2.5\pm0.3)\times10^{7}$", (2.5e7, 3e6, 3e6, 0)),
        (r"$2.5^{+0.3}_{-0.2} \times 10^7$", (2.5e7, 2e6, 3e6, 0)),
        (r"$2.5\times10^{7}\pm3\cdot10^{6}$", (2.5e7, 3e6, 3e6, 0)),
        (r"$2.5(2.0-3.5)\times10^{-2}$", (0.025, 0.005, 0.01, 0)),
        (r"$\lesssim 10^{10}$", (1e10, NAN, NAN, 1)),
        (r"$\leq$ 9.5", (9.5, NAN, NAN, 1)),
        (r"\multirow{2}{*}{7.4}", (7.4, NAN, NAN, 0)),
        (r"$\cdots$", (NAN, NAN, NAN, 0)),
        (r"\nodata\tablenotemark{a}", (NAN, NAN, NAN, 0)),
    ],
)
def test_cell_notation(source, expected):
    assert parse_cell(convert_cell(source).text, ".") == pytest.approx((*expected, False, False), nan_ok=True)


@pytest.mark.parametrize(
    "source",
    [
        r"\lsim 7.4",
        r"7.4\e{8}",
        r"7.4\textsuperscript{1}",
        r"$7.4^{2}$",
        r"$10^{7.4}$",
        r"$7.4^{7.6}_{7.3}$",
        "7.41(5)",
        "(7.4)",
        "7.4(0.1-0.2)",
        "7.4--7.8",
        "7.4-0.1-0.2",
        r"$2e7\times10^{6}$",
    ],
)
def test_ambiguous_cell_is_not_a_number(source):
    assert parse_cell(convert_cell(source).text, ".").is_unparsable


SOURCES = {
    "booktabs": wrap_tabular(
        "\\toprule\n & \\multicolumn{2}{c}{} \\\\ \\cmidrule(lr){2-3}\nName & x & y \\\\\n\\midrule[1pt]\n"
        + ROWS
        + "\\bottomrule\n"
    ),
    "comments": wrap_tabular("Name & x % & z \\\\\n & y \\\\\n% C & 0.5 & 0.5 \\\\\n" + ROWS)
    + "%"
    + wrap_tabular("").replace("\n", ""),
    "one line": wrap_tabular(r"Name&x&y\\\hline A&1.5&2.5\\*[-1ex]B&3.5&4.5"),
    "column numbers": wrap_tabular("Name & x & y \\\\\n(1) & (2) & (3) \\\\\n" + ROWS),
    "bare column numbers": wrap_tabular("Name & x & y \\\\\n1 & 2 & 3 \\\\ \\hline\n" + ROWS),
    "headings": wrap_tabular(
        "\\multicolumn{3}{c}{Table 1} \\\\ \\hline Name & x & y \\\\ \\hline \\multicolumn{3}{c}{$z > 1$} \\\\\n"
        + ROWS
        + "\\multicolumn{3}{l}{Note: 1.5 \\& 2} \\\\"
    ),
    "nested tabular": wrap_tabular(
        "Name & \\begin{tabular}[c]{@{}c@{}}x\\\\ \\end{tabular} & \\makecell{y\\\\} \\\\\n" + ROWS
    ),
    "tabular*": "\\begin{tabular*}{\\textwidth}[t]{@{\\extracolsep{\\fill}}lp{2cm}c}Name & x & y \\\\"
    + ROWS
    + "\\end{tabular*}",
    "longtable": "\\begin{longtable}{lcc}\\caption{A \\& B}\\label{t}\\\\ Name & x & y \\\\ \\endfirsthead\n"
    "\\multicolumn{3}{c}{Continued} \\\\ Name & x & y \\\\ \\endhead 9 & 9 & 9 \\endfoot \\hline \\endlastfoot\n"
    + ROWS
    + "\\end{longtable}",
    "deluxetable": "\\begin{deluxetable*}{lCC}[t]\\tablecaption{$a \\\\ b$}"
    "\\tablehead{\\colhead{Name} & \\dcolhead{x} &\n"
    "\\colhead{y\\tablenotemark{a}}}\\colnumbers\\startdata\n\\cutinhead{Type 1}\nA & 1.5 & 2.5 \\nl\n"
    "\\sidehead{Type 2}B & 3.5 & 4.5\n\\enddata\\tablecomments{1 & 2}\\end{deluxetable*}",
    "bare rows": "Name & x & y \\\\\n\\hline\n" + ROWS,
    "document": "\\documentclass{article}\\begin{document}$\\begin{array}{c}1\\\\2\\end{array}$\n"
    + wrap_tabular("Name & x & y \\\\" + ROWS)
    + "\\end{document}",
}


@pytest.mark.parametrize("style", SOURCES)
def test_every_style_gives_the_same_table(read_latex, style):
    table = read_latex(SOURCES[style])
    assert table.names == ["Name", "x", "y"]
    assert [table.get_text(index).tolist() for index in range(3)] == [["A", "B"], ["1.5", "3.5"], ["2.5", "4.5"]]


def test_header_rows_give_names_and_units(read_latex):
    header = r"& \multicolumn{2}{c}{Host} \\ \cline{2-3} Name & $\sigma$ & $M_{\rm dyn}$ \\"
    header += r"& [km\,s$^{-1}$] & $10^{10}\,M_\odot$ \\ (1) & (2) & (3) \\ \hline "
    table = read_latex(wrap_tabular(header + ROWS))
    assert (table.names, len(table)) == (["Name", "Host σ", "Host M_dyn"], 2)
    assert [table.get_unit(index) for index in range(3)] == ["", "km s^-1", "10^10 M_⊙"]


@pytest.mark.parametrize("header", ["", "Name & x & y \\\\", "Name & x & y \\\\ \\hline "])
@pytest.mark.parametrize("row", [r"C & \nodata & \nodata", "C & &", r"C & \multicolumn{2}{c}{--}"])
def test_first_row_without_numbers_is_kept(read_latex, header, row):
    assert read_latex(wrap_tabular(header + row + "\\\\" + ROWS)).get_text(0).tolist() == ["C", "A", "B"]


def test_header_key_names_a_line(read_latex):
    table = read_latex(wrap_tabular("\\hline\nName & 1450 & 5100 \\\\\n" + ROWS), header=3)
    assert (table.names, len(table)) == (["Name", "1450", "5100"], 2)


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        (wrap_tabular("a & b & c \\\\" + ROWS) + wrap_tabular(ROWS), {}, r"table: .*2 tables.*0 \(a, b, c\); 1 \(A"),
        (wrap_tabular("a & b & c \\\\" + ROWS.replace("\\", "")), {}, "5 cells for 3 columns"),
        (wrap_tabular(ROWS), {"table": 1}, "table: .*no table 1"),
        (wrap_tabular(ROWS), {"header": 9}, "header: .*line 9 is not"),
        (wrap_tabular(ROWS + "C & 1 & 2\nD & 1 & 2 \\\\" + ROWS), {}, "line 5 .* 5 cells for 3 columns"),
        (wrap_tabular(ROWS + "C & {1 & 2 \\\\" + ROWS), {}, "unclosed brace|no end"),
        (wrap_tabular(ROWS + "C & 1} & 2 \\\\" + ROWS), {}, "unexpected '}' at line 4"),
        ("\\begin{tabular}{lcc}" + ROWS, {}, "no end"),
        ("\\begin{tabular}{lr@{.}l} A & 7 & 41 \\end{tabular}", {}, "decimal point"),
    ],
)
def test_ambiguous_table_is_rejected(read_latex, source, keys, message):
    with pytest.raises(InputError, match=message):
        read_latex(source, **keys)
