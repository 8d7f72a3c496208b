"""Names in tables are rendered as literal text."""

import re

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lensrecon.evaluation.markup import format_latex_table, format_markdown_table

NAMES = st.text("\\`*_[]()<>|&$~@:#%{}^!-;ab1", min_size=1)


@given(NAMES)
@example("![a](b) <script> &amp; a\\|b")
def test_markdown_parser_recovers_each_name(name):
    tokens = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .parse(format_markdown_table([["a", "b"], [name, "1"]]))
    )
    cells = [token.children for token in tokens if token.type == "inline"]
    assert [[(child.type, child.content) for child in cell] for cell in cells[2:]] == [
        [("text", name)],
        [("text", "1")],
    ]


@given(NAMES)
@example(r"\input{secret} ^^5c 50% & $x_1$")
def test_latex_row_contains_no_unescaped_special_character(name):
    row = format_latex_table([["a", "b"], [name, "1"]]).splitlines()[4]
    cell = row.removesuffix(r" & 1 \\")
    escapes = r"\\[&%$#_{}]|\\text(backslash|ascii[a-z]+|less|greater|bar)\{\}|\{[*\[\]]?\}"
    assert not re.search(r"[\\&%$#_{}~^<>|\[*]", re.sub(escapes, "", cell))


def test_line_break_in_a_name_does_not_split_the_row():
    table = [["a"], ["first\n\nsecond"]]
    assert len(format_markdown_table(table).splitlines()) == 3
    assert len(format_latex_table(table).splitlines()) == 7
