"""Conversion of a LaTeX table's cell to plain text, with pylatexenc."""

import functools
import re
from typing import NamedTuple

from pylatexenc import latex2text, latexwalker, macrospec

# Macros that print nothing of a cell's content, with their arguments: "[" is optional and "{" is required.
DISCARDED_MACROS = {
    "": "hline tableline morecmidrules phn phs phd centering raggedright raggedleft arraybackslash rm bf it sf tt em "
    "sc cal tiny scriptsize footnotesize small normalsize displaystyle textstyle scriptstyle boldmath strut "
    "mathstrut relax hfill hfil smallskip medskip bigskip newpage pagebreak nopagebreak left right protect "
    "decimals colnumbers",
    "[": "toprule midrule bottomrule addlinespace footnotemark",
    "*{": "vspace hspace",
    "[{": "cmidrule footnote rowcolor cellcolor color",
    "*[{": "caption",
    "{": "cline hhline noalign label cutinhead sidehead tablenotemark tablefootmark tnote tablevspace phm phantom "
    "hphantom vphantom",
    "[{{": "rule",
    "{{{": "specialrule",
}
# Macros that print their last argument.
WRAPPER_MACROS = {
    "{": "colhead dcolhead nocolhead twocolhead text mbox hbox textrm textbf textit textsc textsf texttt textnormal "
    "emph mathrm mathbf mathit mathsf mathcal bm boldsymbol ensuremath underline substack num",
    "[{": "makecell shortstack thead object objectname",
    "{{": "textcolor href raisebox",
    "{{{": "multicolumn",
    "[{[{[{": "multirow",
}
SYMBOLS = dict.fromkeys(["nodata", "ldots", "cdots", "dots"], "…") | {"sun": "⊙", "la": "≲", "ga": "≳", "lt": "<"}
SYMBOLS |= {"gt": ">", "le": "≤", "ge": "≥", "log": "log ", "textendash": "–", "textpm": "±", "\\": " ", "!": ""}
PRIVATE_USE_START = 0xF0000


class LatexCell(NamedTuple):
    text: str
    column_count: int = 1  # above 1 for \multicolumn


class _TextConverter(latex2text.LatexNodes2Text):
    def macro_node_to_text(self, node: latexwalker.LatexMacroNode) -> str:
        name = node.macroname
        if name in _DISCARDED_NAMES:
            return ""
        if name in _WRAPPER_NAMES:
            return self.nodelist_to_text(node.nodeargd.argnlist[-1:])
        if name == "textsuperscript":
            return "^" + self.nodelist_to_text(node.nodeargd.argnlist)
        # An unknown macro may be a limit sign or an exponent. It is kept, so that the cell is not read as a number.
        return SYMBOLS[name] if name in SYMBOLS else super().macro_node_to_text(node) or f"\\{name} "


_DISCARDED_NAMES, _WRAPPER_NAMES = (
    set(" ".join(macros.values()).split()) for macros in (DISCARDED_MACROS, WRAPPER_MACROS)
)
_CONVERTER = _TextConverter(strict_latex_spaces=True)
_CONTEXT = latexwalker.get_default_latex_context_db()
_CONTEXT.add_context_category(
    "tables",
    macros=[
        macrospec.MacroSpec(name, arguments)
        for macros in (DISCARDED_MACROS, WRAPPER_MACROS, {"{": "textsuperscript", "": "\\"})
        for arguments, names in macros.items()
        for name in names.split()
    ],
    environments=[macrospec.EnvironmentSpec(name, "[{") for name in ("tabular", "array")],
    prepend=True,
)


def convert_cell(source: str) -> LatexCell:
    """Return the text that a cell prints, without rules, note marks or formatting."""
    # Cells that differ only in their digits share one conversion, which takes far longer than the substitution.
    parts = re.split(r"([0-9]+)", source.strip())
    numbers = parts[1::2]
    text_template, span_template = _convert_template(tuple(parts[::2]))
    span = span_template.format(*numbers)
    return LatexCell(text_template.format(*numbers), int(span) if span.isdecimal() and len(span) < 4 else 1)


@functools.lru_cache(maxsize=2**14)
def _convert_template(fragments: tuple[str, ...]) -> tuple[str, str]:
    """Return format strings for the text and column count of the cell that has digits between `fragments`."""
    markers = [chr(PRIVATE_USE_START + index) for index in range(len(fragments) - 1)]
    source = "".join(fragment + marker for fragment, marker in zip(fragments, [*markers, ""], strict=True))
    source = re.sub(r"(\\cmidrule\s*(?:\[[^\]]*\])?)\s*\([^)]*\)", r"\1", source)
    nodes = latexwalker.LatexWalker(source, _CONTEXT).get_latex_nodes()[0]
    span = "1"
    for node in nodes:
        if (name := getattr(node, "macroname", "")) in ("multicolumn", "twocolhead"):
            span = _CONVERTER.nodelist_to_text(node.nodeargd.argnlist[:1]) if name == "multicolumn" else "2"
    fields = {ord(marker): f"{{{index}}}" for index, marker in enumerate(markers)} | {ord("{"): "{{", ord("}"): "}}"}
    return " ".join(_CONVERTER.nodelist_to_text(nodes).split()).translate(fields), span.translate(fields)
