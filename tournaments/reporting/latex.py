"""Export report tables as a LaTeX fragment, which needs no package."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from arena.tournaments.reporting.table import ReportTable, Verbatim

_MAX_ROWS = 40  # A float cannot span pages, so a longer table is continued in another.
_REPLACEMENTS = {
    **{character: f"\\{character}" for character in "#$%&{}"},
    # The default font encoding has other glyphs at the positions of these.
    "_": r"\textunderscore{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    # After `\\` or `\item`, these would begin an argument.
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
}


def escape_latex(text: str) -> str:
    """Return `text` as LaTeX that prints it literally, without ligatures such as `--`."""
    escaped = unicodedata.normalize("NFC", text).translate(str.maketrans(_REPLACEMENTS))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)


def format_latex(tables: Sequence[ReportTable]) -> str:
    """Return a `table` environment for each table that has rows, and paragraphs for the others."""
    text = "\n\n".join(block for table in tables for block in _format_table(table)) + "\n"
    if any(character.isalpha() and not unicodedata.name(character, "").startswith("LATIN") for character in text):
        return f"% Some names are not in the Latin script: use XeLaTeX or LuaLaTeX, with a font that has them.\n{text}"
    return text


def _format_table(table: ReportTable) -> Iterator[str]:
    if not table.rows:
        heading = [rf"\paragraph{{{escape_latex(table.title)}}}"] if table.title else []
        yield "\n\n".join([*heading, *map(_format_note, table.notes)])
        return
    indices = table.list_printable_columns()
    alignments = "".join("l" if index in table.text_columns else "r" for index in indices)

    def format_row(row: Sequence[str]) -> str:
        cells = (
            escape_latex(row[index]) if index in table.text_columns else _format_number(row[index]) for index in indices
        )
        return " & ".join(cells) + r" \\"

    chunks = list(itertools.batched(table.rows, _MAX_ROWS, strict=False))
    for chunk_index, rows in enumerate(chunks):
        caption = escape_latex(table.title) + (" (continued)" if chunk_index else "")
        notes = [rf"\par {_format_note(note)}" for note in table.notes] if chunk_index == len(chunks) - 1 else []
        lines = [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{caption}}}", r"\footnotesize"]
        lines += [r"\setlength{\tabcolsep}{4pt}", rf"\begin{{tabular}}{{{alignments}}}", r"\hline"]
        lines += [format_row(table.columns), r"\hline", *map(format_row, rows), r"\hline", r"\end{tabular}"]
        lines += [r"\par\smallskip", *notes] if notes else []
        # LaTeX can defer only a few floats, so those of a long table are placed at once.
        yield "\n".join([*lines, r"\end{table}", *([r"\clearpage"] if len(chunks) > 1 else [])])


def _format_number(cell: str) -> str:
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", escape_latex(cell))


def _format_note(note: str) -> str:
    if not isinstance(note, Verbatim):
        return escape_latex(note)
    lines = (rf"\mbox{{}}{escape_latex(line).replace(' ', '~')}" for line in note.splitlines())
    return "\\begin{flushleft}\\ttfamily\\footnotesize\n" + "\\\\\n".join(lines) + "\n\\end{flushleft}"
