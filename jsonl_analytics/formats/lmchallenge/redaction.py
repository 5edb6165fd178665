"""Redacts the details that a message spells over several tokens. Each of those tokens becomes the marker."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl

from jsonl_analytics.core.declarations import INT, STRING
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.frames import detached, eager
from jsonl_analytics.redacting.details import POSSIBLE_DETAIL, details_in

_COLUMNS = ("record", "run", "user_id", "message", "character", "target")
_MESSAGE = ("run", "user_id", "message")
_MARKED = {"record": INT, "kind": STRING, "first_record": INT}
_TOKENS_AT_A_SEAM = 300
"""No detail has more, even in a log with a token for each character."""
_OTHER_CANDIDATE = "…"


def without_split_details(tables: Tables) -> tuple[Tables, Counter[str]]:
    marked = _marked_tokens(tables)
    if not marked.height:
        return tables, Counter()
    markers = marked.select("record", marker=pl.format("[{}]", "kind"))
    # The tokens come last, as the other views compare with the target as it was.
    for table, view in (
        ("completions", _completions),
        ("candidates", _candidates),
        ("_lines", _lines),
        ("tokens", _tokens),
    ):
        tables = tables.with_view(table, partial(view, markers))
    return tables, Counter(marked.unique("first_record")["kind"])


def _marked_tokens(tables: Tables) -> pl.DataFrame:
    """A message may go on in the next part, so the tokens around each seam are searched too."""
    marked, ends = [pl.DataFrame(schema=_MARKED)], []
    for within, head, tail in tables.stream(_search_part):
        marked.append(within)
        ends.append((head, tail))
    before = None
    for (_, tail), (head, _) in pairwise(ends):
        before = tail if before is None else pl.concat([before, tail]).tail(_TOKENS_AT_A_SEAM)
        marked.append(_search(pl.concat([before, head])))
    return pl.concat(marked).sort("record", "first_record").unique("record", keep="first")


def _search_part(part: Part) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    tokens = eager(part["tokens"].select(_COLUMNS))
    return _search(tokens), detached(tokens.head(_TOKENS_AT_A_SEAM)), detached(tokens.tail(_TOKENS_AT_A_SEAM))


def _search(tokens: pl.DataFrame) -> pl.DataFrame:
    end = pl.col("character") + pl.col("target").str.len_chars()
    follows_directly = (pl.col("character") == end.shift()).over(_MESSAGE).fill_null(False)
    spaced = pl.when(follows_directly).then("target").otherwise(" " + pl.col("target"))
    messages = tokens.with_columns(spaced=spaced).group_by(_MESSAGE).agg("record", "spaced")
    suspects = messages.filter(pl.col("spaced").list.join("").str.contains(POSSIBLE_DETAIL))
    rows = (
        row
        for records, pieces in suspects.select("record", "spaced").iter_rows()
        for row in _in_message(records, pieces)
    )
    return pl.DataFrame(list(rows), _MARKED, orient="row")


def _in_message(records: list[int], pieces: list[str]) -> Iterator[tuple[int, str, int]]:
    record_of_character = [record for record, piece in zip(records, pieces, strict=True) for _ in piece]
    for start, end, kind in details_in("".join(pieces)):
        for record in set(record_of_character[start:end]):
            yield record, kind, record_of_character[start]


def _beside_markers(markers: pl.DataFrame, rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.join(markers.lazy(), on="record", how="left", maintain_order="left")


def _tokens(markers: pl.DataFrame, part: Part) -> pl.LazyFrame:
    rows = _beside_markers(markers, part["tokens"])
    verbatim = pl.when(pl.col("verbatim").is_not_null()).then(pl.coalesce("marker", "verbatim"))
    return rows.with_columns(target=pl.coalesce("marker", "target"), verbatim=verbatim).drop("marker")


def _completions(markers: pl.DataFrame, part: Part) -> pl.LazyFrame:
    targets = part["tokens"].select("record", "target").join(markers.lazy(), on="record")
    rows = part["completions"].join(targets, on="record", how="left", maintain_order="left")
    typed = pl.col("prefix_length")
    is_right = pl.col("completion") == pl.col("target").str.slice(typed)
    completion = pl.when(is_right).then(pl.col("marker").str.slice(typed)).otherwise("completion")
    return rows.with_columns(completion=completion).drop("target", "marker")


def _candidates(markers: pl.DataFrame, part: Part) -> pl.LazyFrame:
    """The other candidates are near spellings of the target, so they go too."""
    candidate = (
        pl.when(pl.col("marker").is_null()).then("candidate")
        .when("is_target").then("marker")
        .otherwise(pl.lit(_OTHER_CANDIDATE))
    )  # fmt: skip
    return _beside_markers(markers, part["candidates"]).with_columns(candidate=candidate).drop("marker")


def _lines(markers: pl.DataFrame, part: Part) -> pl.LazyFrame:
    lines = eager(_beside_markers(markers, part["_lines"]))
    rows = lines["marker"].is_not_null().arg_true()
    redacted = [
        _line(json.loads(text), marker) for text, marker in lines[rows].select("text", "marker").rows()
    ]
    return lines.select("record", lines["text"].scatter(rows, pl.Series(redacted, dtype=STRING))).lazy()


def _line(token: dict[str, Any], marker: str) -> str:
    target = token["target"]
    for typed, suggestions in enumerate(token.get("completions") or ()):
        suggestions[:] = [marker[typed:] if rest == target[typed:] else rest for rest in suggestions]
    for result in token.get("results") or ():
        result[0] = marker if result[0] == target else _OTHER_CANDIDATE
    return json.dumps(token | {key: marker for key in ("target", "verbatim") if token.get(key) is not None})
