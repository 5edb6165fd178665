"""Draws a report's table of runs as booktabs tables."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from jsonl_analytics.core.declarations import P_VALUES
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.model import PaperTable
from jsonl_analytics.reporting.run_table import MOST_PAPER_METRICS
from jsonl_analytics.wording import visible

_SIGNS = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    # Braces keep these from joining their neighbour, or from being taken for an argument of `\\`.
    **{sign: "{" + sign + "}" for sign in "[]*`"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "ß": r"\ss{}",
    "æ": r"\ae{}",
    "Æ": r"\AE{}",
    "œ": r"\oe{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "…": r"\dots{}",
    "’": "'",
    "±": r"$\pm$",
    "×": r"$\times$",
    "†": r"$\dagger$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "λ": r"$\lambda$",
    "μ": r"$\mu$",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
# A table that is longer than a page would lose its last rows.
_MOST_ROWS = 36
_MOST_WIDE_COLUMNS = 12
_SHRUNK = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"
)
_UNITS = {"rate": r" (\%)", "points": " (pt)"}
_ARROWS = {1: r"~$\uparrow$", -1: r"~$\downarrow$", 0: ""}
# `\@nodocument` is `\relax` once a document has begun.
_OPENING = r"""% Needs \usepackage{booktabs}. The lines about "Alone" let this file compile by itself too.
\def\AloneStart{\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}}
\def\AloneEnd{\end{document}}
\expandafter\ifx\csname @nodocument\endcsname\relax\def\AloneStart{}\def\AloneEnd{}\fi
\AloneStart
"""
_CLOSING = "\\AloneEnd\n"


def document(papers: Sequence[PaperTable]) -> str:
    tables = [table for paper in papers for table in _tables(paper)]
    # LaTeX holds only a few floats while it looks for room.
    between = "\n\\clearpage\n" if len(tables) > 10 else "\n"
    return f"{_OPENING}\n{between.join(tables)}\n{_CLOSING}"


def _tables(paper: PaperTable) -> Iterator[str]:
    names, caption = list(paper.metrics), _escaped(paper.caption)
    if any(f"{name}_low" in paper.frame for name in names):
        caption += r" Small figures give the 95\% interval."
    abreast = _MOST_WIDE_COLUMNS if paper.is_wide else MOST_PAPER_METRICS
    for left in range(0, max(len(names), 1), abreast):
        metrics = names[left : left + abreast]
        rows = _rows(paper, metrics)
        for top in range(0, len(rows), _MOST_ROWS):
            yield _table(
                paper, metrics, rows[top : top + _MOST_ROWS], "Continued." if left or top else caption
            )


def _table(paper: PaperTable, metrics: list[str], rows: list[str], caption: str) -> str:
    headings = [_escaped(paper.terms[name].label) for name in paper.labels]
    headings += (_heading(paper, name) for name in metrics)
    tabular = [
        rf"\begin{{tabular}}{{{'l' * len(paper.labels)}{'r' * len(metrics)}}}",
        r"\toprule",
        " & ".join(headings) + r" \\",
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if paper.is_wide:
        tabular = [
            r"% With \usepackage{graphicx}, this shrinks to fit.",
            r"\sbox0{%",
            *tabular[:-1],
            tabular[-1] + "}",
            _SHRUNK,
        ]
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{caption}}}\smallskip",
        *tabular,
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _heading(paper: PaperTable, name: str) -> str:
    term = paper.terms[name]
    ending = _UNITS.get(term.kind, "") + _ARROWS[paper.metrics[name]]
    if paper.is_wide:
        lines = r"\\".join(map(_escaped, term.label.split()))
        return rf"\shortstack[r]{{{lines}{ending}}}"
    first, _, rest = term.label.partition(" ")
    if len(term.label) <= 12 or not rest:
        return _escaped(term.label) + ending
    return rf"\shortstack[r]{{{_escaped(first)}\\{_escaped(rest)}{ending}}}"


def _rows(paper: PaperTable, metrics: list[str]) -> list[str]:
    styles = {name: _style(paper.frame[name], paper.terms[name].kind) for name in metrics}
    lines = []
    for at, row in enumerate(paper.frame.iter_rows(named=True)):
        cells = [
            _escaped(str(row[name]) if type(row[name]) is float else spelt(row[name]))
            for name in paper.labels
        ]
        if at in paper.daggers:
            cells[0] += r"$^\dagger$"
        for name in metrics:
            star = r"\rlap{$^*$}" if (at, name) in paper.stars else ""
            cells.append(_cell(row, name, *styles[name], (at, name) in paper.bold) + star)
        lines.append(" & ".join(cells) + r" \\")
    return lines


def _style(values: pl.Series, kind: str) -> tuple[int, str]:
    """Choose the factor and the format for a whole column, so that its digits line up."""
    if kind in _UNITS:
        return 100, ".2f"
    if not values.dtype.is_float():
        return 1, ","
    largest = max(values.drop_nulls().abs(), default=0)
    if largest >= 1e9 or 0 < largest < 0.01:
        return 1, ".3g"
    return 1, ",.2f" if largest >= 10 else ".3f"


def _cell(row: dict[str, Any], name: str, factor: int, style: str, is_best: bool) -> str:
    value, low, high = row[name], row.get(f"{name}_low"), row.get(f"{name}_high")
    if type(value) not in (int, float) or name in P_VALUES:
        return _escaped(spelt(value, name))

    def number(amount: float) -> str:
        return format(amount * factor, style)

    text = number(value)
    if text.startswith("-"):
        text = f"$-${text[1:]}"
    if is_best:
        text = rf"\textbf{{{text}}}"
    if low is None or high is None:
        return text
    below, above = number(abs(value - low)), number(abs(high - value))
    if below == above:
        return rf"{text}{{\tiny\,$\pm${above}}}"
    below, above = (end.replace(",", "{,}") for end in (below, above))
    return rf"{text}$\,^{{+{above}}}_{{-{below}}}$"


def _escaped(text: str) -> str:
    letters = "".join(map(_letter, unicodedata.normalize("NFC", visible(text))))
    # Hyphens would join into a dash. The second pass catches those of a longer row.
    return letters.replace("--", "-{}-").replace("--", "-{}-")


def _letter(letter: str) -> str:
    if letter in _SIGNS:
        return _SIGNS[letter]
    if letter.isascii():
        return letter
    pieces = unicodedata.normalize("NFD", letter)
    base, accent = pieces[0], pieces[1:]
    if base.isascii() and base.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{base}}}"
    # The standard fonts have no other script, and pdfLaTeX would stop at it.
    return f"{{[}}U+{ord(letter):04X}{{]}}"
