"""Checks that each user's rows are in order."""

import polars as pl

from jsonl_analytics.formats.lmchallenge.tables import PLACE
from jsonl_analytics.tables.findings import Findings, finding
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import flag

_SAME_USER = pl.col("user_id").eq_missing(pl.col("user_id").shift()) & pl.col("record").shift().is_not_null()
_OUT_OF_ORDER = pl.format(
    "message {}, token {} follows message {}, token {} of the same user; are logs concatenated or shuffled?",
    "message",
    "token",
    "earlier_message",
    "earlier_token",
)


def _grouped_by_user(rows: pl.DataFrame) -> pl.DataFrame:
    """Each user's rows together and in order, with `is_first` on the first of them."""
    rows = rows.select(PLACE).with_columns(is_first=~_SAME_USER)
    if rows["user_id"].filter(rows["is_first"]).is_unique().all():
        return rows
    return rows.sort("user_id", maintain_order=True).with_columns(is_first=~_SAME_USER)


def _out_of_order(by_user: pl.DataFrame) -> pl.DataFrame:
    message, earlier = pl.col("message"), pl.col("earlier_message")
    back = (message < earlier) | ((message == earlier) & (pl.col("token") <= pl.col("earlier_token")))
    return by_user.with_columns(
        earlier=pl.col("record").shift(),
        earlier_message=message.shift(),
        earlier_token=pl.col("token").shift(),
    ).filter(~pl.col("is_first") & back)


def order_in_chunk(tokens: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The issues, and the `_edges` table."""
    by_user = _grouped_by_user(tokens)
    edges = by_user.filter(pl.col("is_first") | pl.col("is_first").shift(-1, fill_value=True))
    return flag(_out_of_order(by_user), "out_of_order", "token", _OUT_OF_ORDER), edges


def order_across_chunks(run: Tables) -> Findings:
    edges = run.gather(lambda part: part["_edges"]).sort("record")
    openers = edges["record"].filter(edges["is_first"])
    late = _out_of_order(_grouped_by_user(edges)).filter(pl.col("record").is_in(openers.implode()))
    return Findings([finding(late, "out_of_order", "token", _OUT_OF_ORDER)])
