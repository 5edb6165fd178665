"""Sums up requests, tokens and cost, and breaks the calls down."""

import polars as pl

from jsonl_analytics.core.declarations import INT
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.traffic.cost import (
    HAS_EXTRAS,
    LACKING_RATES,
    NEEDS_A_PRICE,
    prices_of,
    with_cost,
)
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import By, Keys, map_rows_with_keys
from jsonl_analytics.stats import sums

TOKEN_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
METRICS = (
    *("requests", *TOKEN_COUNTS, "cached_tokens", "reasoning_tokens", "cache_share", "usage_coverage"),
    *("cost", "cost_coverage", "unpriced_requests"),
    *("failed_requests", "streamed_requests", "repeated_requests", "truncated_requests", "truncation_rate"),
    *("tool_calls", "pages", "first_request", "last_request", "partly_priced_requests"),
    *("unanswered_requests", "threads", "cache_write_tokens"),
)
_TOKEN_SUMS = (*TOKEN_COUNTS, "cached_tokens", "reasoning_tokens", "cache_write_tokens")
_PERCENTILES = (50, 90, 95, 99)

_VALUES = {
    "requests": sums.one(),
    **{name: pl.col(name) for name in (*_TOKEN_SUMS, *LACKING_RATES, "pages", "cost")},
    "counted": pl.any_horizontal(pl.col(TOKEN_COUNTS).is_not_null()),
    "failed_requests": pl.col("failed"),
    "unanswered_requests": ~pl.col("answered"),
    "streamed_requests": pl.col("streamed"),
    "repeated_requests": pl.col("is_repeat"),
    "truncated_requests": pl.col("truncated"),
    "finished": pl.col("truncated").is_not_null(),
    "tool_calls": pl.col("tool_call_count"),
    "priced": pl.col("cost").is_not_null(),
    "priceable": NEEDS_A_PRICE,
    "partly_priced_requests": pl.col("is_partly_priced"),
    "priced_with_extras": HAS_EXTRAS,
    "min_date": pl.col("request_date"),
    "max_date": pl.col("request_date"),
}
_SUMMED = {name: pl.col(name) for name in _VALUES}
# Each subject of a breakdown has the name of its count, and what its shares are of.
_SUBJECTS = {
    "finish_reason": ("requests", "requests with a finish reason"),
    "error_type": ("requests", "failed requests"),
    "tool": ("calls", "tool calls in responses"),
}


def usage(tables: Tables, by: By = None) -> pl.DataFrame:
    keys = Keys.of(by, tables)
    groups = _metrics(_sums(tables, keys), keys.names)
    counts = _thread_counts(tables, keys)
    threads = _group_hash(keys).replace_strict(
        counts["group"], counts["threads"], default=0, return_dtype=INT
    )
    return keys.labelled(groups.with_columns(threads=threads).select(*keys.names, *METRICS))


def usage_sums(tables: Tables, by: By) -> pl.DataFrame:
    """Give sums for `rolled_up`, so that one pass serves several groupings."""
    keys = Keys.of(by, tables)
    return keys.labelled(_sums(tables, keys))


def rolled_up(fine_sums: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Give the metrics of `usage_sums` by some of their keys."""
    return _metrics(sums.total([sums.of_part(fine_sums, keys, _SUMMED)], keys), keys)


def _sums(tables: Tables, keys: Keys) -> pl.DataFrame:
    prices = prices_of(tables)

    def part_sums(requests: pl.LazyFrame) -> pl.DataFrame:
        rows = eager(with_cost(requests, prices).select(*keys.names, **_VALUES))
        return sums.of_part(rows, keys.names, _SUMMED)

    return sums.total(map_rows_with_keys(tables, keys, part_sums), keys.names)


def _metrics(groups: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    counted = pl.when(pl.col("counted") > 0)
    groups = groups.with_columns(
        *(counted.then(name) for name in _TOKEN_SUMS),
        cache_share=sums.ratio("cached_tokens", "prompt_tokens"),
        usage_coverage=sums.ratio("counted", "requests"),
        cost=pl.when(pl.col("priced") > 0).then(sums.finite(pl.col("cost"))),
        cost_coverage=sums.ratio("priced", "priceable"),
        unpriced_requests=pl.col("priceable") - pl.col("priced"),
        truncation_rate=sums.ratio("truncated_requests", "finished"),
        first_request="min_date",
        last_request="max_date",
    )
    return groups.select(*keys, *(name for name in METRICS if name != "threads"))


def threads(tables: Tables) -> pl.DataFrame:
    keys = Keys.of("thread", tables)
    return costliest_first(keys.labelled(_metrics(_sums(tables, keys), keys.names)).drop_nulls("thread"))


def costliest_first(groups: pl.DataFrame) -> pl.DataFrame:
    return groups.sort("cost", "total_tokens", descending=True, nulls_last=True, maintain_order=True)


def thread_count(tables: Tables) -> int:
    return int(_thread_counts(tables, Keys.of(None, tables))["threads"].sum())


def _thread_counts(tables: Tables, keys: Keys) -> pl.DataFrame:
    """A thread counts in each group that has a call of it, so these do not add up."""

    def distinct(rows: pl.LazyFrame) -> pl.DataFrame:
        return eager(rows.drop_nulls("thread").select("thread", group=_group_hash(keys)).unique())

    pairs = pl.concat(map_rows_with_keys(tables, keys, distinct))
    return pairs.group_by("group").agg(threads=pl.col("thread").n_unique())


def _group_hash(keys: Keys) -> pl.Expr:
    return pl.struct(keys.names).hash() if keys.names else pl.repeat(0, pl.len(), dtype=pl.UInt64)


def breakdown(tables: Tables, by: By = None, of: str = "finish_reason") -> pl.DataFrame:
    if of not in _SUBJECTS:
        raise UsageError(f"cannot break down {of!r}; use one of {', '.join(_SUBJECTS)}")
    keys, (unit, share_of) = Keys.of(by, tables), _SUBJECTS[of]
    group = [*keys.names, "label"]

    def part_counts(requests: pl.LazyFrame) -> pl.DataFrame:
        return sums.of_part(eager(_labelled_rows(of, requests).select(group)), group, {unit: sums.one()})

    counts = sums.total(map_rows_with_keys(tables, keys, part_counts), group)
    total = pl.sum(unit).over(keys.names) if keys.names else pl.sum(unit)
    counts = counts.with_columns(total=total, share=sums.ratio(unit, total), share_of=pl.lit(share_of))
    counts = counts.sort(*keys.names, -pl.col(unit), "label", nulls_last=True)
    return keys.labelled(counts.rename({"label": of}))


def _labelled_rows(of: str, requests: pl.LazyFrame) -> pl.LazyFrame:
    if of == "finish_reason":
        return requests.filter(pl.col(of).is_not_null()).with_columns(label=of)
    if of == "error_type":
        return requests.filter("failed").with_columns(label=of)
    names = pl.col("tool_names").str.json_decode(pl.List(pl.String))
    return requests.filter(pl.col("tool_call_count") > 0).with_columns(label=names).explode("label")


def percentiles(tables: Tables, by: By = None) -> pl.DataFrame:
    """The percentiles are exact, by nearest rank: each is the count of some request."""
    keys = Keys.of(by, tables)
    group = [*keys.names, "measure"]

    def part_counts(requests: pl.LazyFrame) -> pl.DataFrame:
        counts = requests.select(*keys.names, *TOKEN_COUNTS)
        rows = counts.unpivot(index=keys.names, variable_name="measure").drop_nulls("value")
        return sums.of_part(eager(rows), [*group, "value"], {"requests": sums.one()})

    value, count = pl.col("value"), pl.col("requests")
    frame = (
        sums.total(map_rows_with_keys(tables, keys, part_counts), [*group, "value"])
        .group_by(group)
        .agg(
            count.sum(),
            mean=(value.cast(pl.Float64) * count).sum() / count.sum(),
            **{f"p{p}": value.filter(count.cum_sum() * 100 >= count.sum() * p).first() for p in _PERCENTILES},
            maximum=value.max(),
        )
    )
    order = pl.col("measure").replace_strict(TOKEN_COUNTS, range(len(TOKEN_COUNTS)))
    return keys.labelled(frame.sort(*keys.names, order, nulls_last=True))


def largest(tables: Tables, limit: int) -> pl.DataFrame:
    prices, size = prices_of(tables), pl.coalesce("total_tokens", pl.sum_horizontal(TOKEN_COUNTS[:2]))
    columns = ("record", "file", "line", "request_date", "model", "endpoint", *TOKEN_COUNTS, "cost")

    def top(requests: pl.LazyFrame) -> pl.LazyFrame:
        return requests.filter(size > 0).sort(-size, "record").head(limit)

    candidates = tables.gather(lambda part: with_cost(top(part["requests"]), prices).select(columns))
    return eager(top(candidates.lazy()))
