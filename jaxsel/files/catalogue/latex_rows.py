"""Splitting LaTeX source into tables, rows and cells, at the tokens that pylatexenc reads."""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from pylatexenc import latexwalker

from jaxsel.errors import InputError

ENVIRONMENT_PATTERN = re.compile(
    r"\s*\{((?:super|x)?tabular[xy]?|(?:split)?deluxetable|longtable|planotable|array)\*?\}"
)
ROW_END_MACROS = ("\\", "tabularnewline", "cr", "nl", "tablebreak")
LONGTABLE_MACROS = ("endfirsthead", "endhead", "endfoot", "endlastfoot")
STRUCTURE_MACROS = ("begin", "end", "tablehead", "startdata", "enddata", "kill", *LONGTABLE_MACROS, *ROW_END_MACROS[1:])
# Only these positions are tokenised. Other text is skipped, since pylatexenc makes a token of each character.
TOKEN_START_PATTERN = re.compile(rf"[{{}}&%]|\\(?:[\\{{}}&%]|(?:{'|'.join(STRUCTURE_MACROS)})(?![a-zA-Z]))")
ROW_SPACING_PATTERN = re.compile(r"\*?(?:\s*\[\s*[-+]?(?:[\d.,]+\s*[a-z]{2}|[\d.]*\\[a-z]+)\s*\])?")


class SourceRow(NamedTuple):
    cells: list[str]
    end: int  # the offset in the file's text


@dataclasses.dataclass
class SourceTable:
    rows: list[SourceRow] = dataclasses.field(default_factory=list)
    header_row_count: int | None = None  # known if \tablehead or \endhead marks the header
    column_specification: str = ""


class _Token(NamedTuple):
    name: str  # a macro's name, "{", "}" or "&"; "" at the end of the text
    preceding_text: str  # from the previous token, without comments
    source: str


class _Scanner:
    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0
        self.walker = latexwalker.LatexWalker(text)
        self.state = self.walker.make_parsing_state()

    def read_token(self) -> _Token:
        fragments = []
        while match := TOKEN_START_PATTERN.search(self.text, self.position):
            token = self.walker.get_token(match.start(), environments=False, parsing_state=self.state)
            fragments.append(self.text[self.position : token.pos])
            self.position = token.pos + token.len
            source = self.text[token.pos : self.position]
            if token.tok == "macro" and token.arg in "{}&%":
                fragments.append(source)
            elif token.tok != "comment":
                return _Token(token.arg if token.tok == "macro" else source, "".join(fragments), source)
        rest, self.position = self.text[self.position :], len(self.text)
        return _Token("", "".join(fragments) + rest, "")

    def match_environment(self) -> re.Match[str] | None:
        return ENVIRONMENT_PATTERN.match(self.text, self.position)

    def read_group(self) -> str:
        """Return the source up to the end of the next brace group."""
        fragments, depth = [], 0
        while (token := self.read_token()).name:
            fragments += [token.preceding_text, token.source]
            depth += (token.name == "{") - (token.name == "}")
            if depth <= 0:
                break
        return "".join(fragments)

    def read_rows(self, rows: list[SourceRow]) -> str:
        """Append rows up to the end of a group or table, or a macro that divides a table. Return that token's name."""
        cells: list[str] = []
        fragments: list[str] = []
        depth = 0
        while True:
            name, preceding_text, source = self.read_token()
            fragments.append(preceding_text)
            is_environment = name in ("begin", "end") and bool(self.match_environment())
            if name == "{" or (name == "begin" and is_environment):
                depth += 1
            elif depth and name:
                depth -= name == "}" or is_environment
            elif depth:
                raise InputError("a table has an unclosed brace or environment.")
            elif name not in ("begin", "end") or is_environment:
                cells.append("".join(fragments))
                fragments = []
                if name == "&":
                    continue
                if name != "kill":
                    rows.append(SourceRow(cells, self.position - len(source)))
                if name not in ("kill", *ROW_END_MACROS):
                    return name
                cells = []
                if spacing := ROW_SPACING_PATTERN.match(self.text, self.position):
                    self.position = spacing.end()
                continue
            fragments.append(source)


def split_tables(text: str) -> list[SourceTable]:
    """Return the tables of a LaTeX file. A file without a table environment is one table of bare rows."""
    return list(_iter_environments(_Scanner(text))) or [_read_body(_Scanner(text), SourceTable(), is_bare=True)]


def _iter_environments(scanner: _Scanner) -> Iterator[SourceTable]:
    table = SourceTable()
    while name := scanner.read_token().name:
        if name == "tablehead":
            scanner.read_token()  # the opening brace
            scanner.read_rows(table.rows)
            table.header_row_count = len(table.rows)
        elif name == "begin" and (environment := scanner.match_environment()) and environment[1] != "array":
            scanner.position = environment.end()
            if re.search(r"tabular[*xy]", environment[0]):
                scanner.read_group()  # the width
            table.column_specification = scanner.read_group()
            if "tabular" in environment[1] or environment[1] == "longtable":
                yield _read_body(scanner, table)
                table = SourceTable()
        elif name == "startdata":
            yield _read_body(scanner, table)
            table = SourceTable()


def _read_body(scanner: _Scanner, table: SourceTable, is_bare: bool = False) -> SourceTable:
    while True:
        rows: list[SourceRow] = []
        terminator = scanner.read_rows(rows)
        if terminator not in LONGTABLE_MACROS:
            break
        if terminator.endswith("head") and table.header_row_count is None:  # the other blocks repeat on each page
            table.rows, table.header_row_count = rows, len(rows)
    table.rows += rows
    if terminator not in ("end", "enddata") and (terminator or not is_bare):
        line_number = scanner.text.count("\n", 0, scanner.position) + 1
        cause = f"an unexpected {terminator!r}" if terminator else "no end"
        raise InputError(f"a table has {cause} at line {line_number}. Check its braces and its \\end.")
    return table
