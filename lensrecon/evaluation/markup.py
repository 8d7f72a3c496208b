"""Tables as Markdown, LaTeX and HTML. Each cell is escaped, so that it is rendered as literal text."""

import html
import re

from lensrecon.evaluation.tables import Table

_MARKDOWN_SPECIAL_CHARACTERS = re.compile(r"[\\`*_\[\]<>|&$~@:]")
"""Inline syntax of CommonMark, and of GitHub's tables, mathematics, mentions, emoji and automatic links."""
_LATEX_REPLACEMENTS = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # Braces keep these from becoming an argument of the previous row's line break.
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
    }
)


def format_markdown_table(table: Table) -> str:
    """Returns a GitHub-style table, with the first column aligned left and the others right."""
    header, *rows = (
        [_MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\g<0>", _escape_controls(cell)) for cell in row]
        for row in table
    )
    alignments = [":--", *["--:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, alignments, *rows])


def format_latex_table(table: Table) -> str:
    """Returns a `tabular` environment that needs no package."""
    header, *rows = (" & ".join(map(_escape_latex, row)) + r" \\" for row in table)
    alignments = "l" + "r" * (len(table[0]) - 1)
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def format_html_table(table: Table) -> str:
    rows = []
    for index, row in enumerate(table):
        tag = "td" if index else "th"
        cells = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        rows.append(f"<tr>{cells}</tr>")
    return f"<table>{''.join(rows)}</table>"


def _escape_latex(text: str) -> str:
    escaped = _escape_controls(text).translate(_LATEX_REPLACEMENTS)
    return re.sub("-(?=-)", "-{}", escaped)  # Two hyphens would form a dash.


def _escape_controls(text: str) -> str:
    """Replaces line breaks and other unprintable characters with their Python escape sequences."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


TABLE_FORMATTERS = {".md": format_markdown_table, ".tex": format_latex_table}
"""By the suffix of `--table`."""
