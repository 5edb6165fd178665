"""Any text as LaTeX source that prints it, under any engine and with no package."""

import unicodedata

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


def escaped(text: str) -> str:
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
