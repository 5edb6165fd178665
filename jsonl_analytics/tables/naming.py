"""Column names that need no quoting in SQL, from the keys and headings that people choose."""

import unicodedata

# The key words that PostgreSQL reserves.
_RESERVED = frozenset(
    """
    all analyse analyze and any array as asc asymmetric authorization binary both case cast check collate
    collation column concurrently constraint create cross current_catalog current_date current_role
    current_schema current_time current_timestamp current_user default deferrable desc distinct do else end
    except false fetch for foreign freeze from full grant group having ilike in initially inner intersect into
    is isnull join lateral leading left like limit localtime localtimestamp natural not notnull null offset on
    only or order outer overlaps placing primary references returning right select session_user similar some
    symmetric system_user table tablesample then to trailing true union unique user using variadic verbose
    when where window with
    """.split()  # noqa: SIM905
)


def snake_case(text: str) -> str:
    """Letters and digits of any script stay, with their accents."""
    letters = unicodedata.normalize("NFC", text.lower())
    return "".join(letter if unicodedata.category(letter)[0] in "LMN" else "_" for letter in letters)


def column_name(text: str) -> str:
    name = snake_case(text)
    if not name or name[0].isdigit():
        return f"_{name}"
    return f"{name}_" if name in _RESERVED else name
