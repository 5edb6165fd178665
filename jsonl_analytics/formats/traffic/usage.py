"""Requests, tokens and cost, and the breakdowns beside them."""

from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.traffic.cost import IS_PARTLY_PRICED, NEEDS_A_PRICE, with_cost
from jsonl_analytics.frames import detached, eager
from jsonl_analytics.query.grouping import By, Keys, each_part
from jsonl_analytics.stats import sums

_date = pl.col("request_date")
TOKEN_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
METRICS = (
    *("requests", *TOKEN_COUNTS, "cached_tokens", "reasoning_tokens", "cache_share", "usage_coverage"),
    *("cost", "cost_coverage", "unpriced_requests"),
    *("failed_requests", "streamed_requests", "repeated_requests", "truncated_requests", "truncation_rate"),
    *("tool_calls", "pages", "first_request", "last_request", "partly_priced_requests"),
    *("unanswered_requests", "threads"),
)
_PERCENTILES = (50, 90, 95, 99)

_VALUES = {
    "requests": sums.one(),
    **{name: pl.col(name) for name in (*TOKEN_COUNTS, "cached_tokens", "reasoning_tokens", "pages", "cost")},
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
    "partly_priced_requests": IS_PARTLY_PRICED,
    "lacks_cached_rate": pl.col("lacks_cached_rate"),
    "min_date": _date,
    "max_date": _date,
}


def _keys(source: Tables, by: By) -> Keys:
    return Keys.of(by, source, source.format.aliases)


def _sums(source: Tables, keys: Keys, prices: pl.DataFrame | None) -> pl.DataFrame:
    def part_sums(requests: pl.LazyFrame) -> pl.DataFrame:
        rows = eager(with_cost(requests, prices).select(*keys.names, **_VALUES))
        return sums.of_part(rows, keys.names, {name: pl.col(name) for name in _VALUES})

    return sums.total(each_part(source, keys, part_sums), keys.names)


def usage(source: Tables, by: By = None, prices: pl.DataFrame | None = None) -> pl.DataFrame:
    keys = _keys(source, by)
    groups = _metrics(_sums(source, keys, prices), keys.names)
    counts = _thread_counts(source, keys)
    threads = _group_hash(keys).replace_strict(
        counts["group"], counts["threads"], default=0, return_dtype=pl.Int64
    )
    return keys.labelled(groups.with_columns(threads=threads))


def _group_hash(keys: Keys) -> pl.Expr:
    return pl.struct(keys.names).hash() if keys.names else pl.repeat(0, pl.len(), dtype=pl.UInt64)


def _thread_counts(source: Tables, keys: Keys) -> pl.DataFrame:
    """A thread counts in each group that has a call of it, so these do not add up."""

    def distinct(rows: pl.LazyFrame) -> pl.DataFrame:
        return eager(rows.drop_nulls("thread").select("thread", group=_group_hash(keys)).unique())

    found = pl.concat(each_part(source, keys, distinct))
    return found.group_by("group").agg(threads=pl.col("thread").n_unique())


def thread_count(source: Tables) -> int:
    return int(_thread_counts(source, Keys((), ()))["threads"].sum())


def threads(source: Tables, prices: pl.DataFrame | None) -> pl.DataFrame:
    """Costliest first, or else largest."""
    keys = _keys(source, "thread")
    groups = keys.labelled(_metrics(_sums(source, keys, prices), keys.names)).drop_nulls("thread")
    return costliest_first(groups)


def costliest_first(groups: pl.DataFrame) -> pl.DataFrame:
    return groups.sort("cost", "total_tokens", descending=True, nulls_last=True, maintain_order=True)


def usage_sums(source: Tables, by: By, prices: pl.DataFrame | None) -> pl.DataFrame:
    """For `rolled_up`, so that one pass serves several groupings."""
    keys = _keys(source, by)
    return keys.labelled(_sums(source, keys, prices))


def rolled_up(fine: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return _metrics(
        sums.total([sums.of_part(fine, keys, {name: pl.col(name) for name in _VALUES})], keys), keys
    )


def _metrics(groups: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    counted = pl.when(pl.col("counted") > 0)
    groups = groups.with_columns(
        *(counted.then(name) for name in (*TOKEN_COUNTS, "cached_tokens", "reasoning_tokens")),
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


def _subject_rows(of: str, requests: pl.LazyFrame) -> pl.LazyFrame:
    if of == "finish_reason":
        return requests.filter(pl.col(of).is_not_null()).with_columns(label=of)
    if of == "error_type":
        return requests.filter("failed").with_columns(label=of)
    names = pl.col("tool_names").str.json_decode(pl.List(pl.String))
    return requests.filter(pl.col("tool_call_count") > 0).with_columns(label=names).explode("label")


_SUBJECTS = {
    "finish_reason": ("requests", "requests with a finish reason"),
    "error_type": ("requests", "failed requests"),
    "tool": ("calls", "tool calls in responses"),
}


def breakdown(source: Tables, by: By = None, of: str = "finish_reason") -> pl.DataFrame:
    if of not in _SUBJECTS:
        raise UsageError(f"cannot break down {of!r}; use one of {', '.join(_SUBJECTS)}")
    keys, (unit, share_of) = _keys(source, by), _SUBJECTS[of]
    group = [*keys.names, "label"]
    parts = each_part(
        source,
        keys,
        lambda rows: sums.of_part(eager(_subject_rows(of, rows).select(group)), group, {unit: sums.one()}),
    )
    total = pl.sum(unit).over(keys.names) if keys.names else pl.sum(unit)
    frame = sums.total(parts, group).with_columns(
        total=total, share=sums.ratio(unit, total), share_of=pl.lit(share_of)
    )
    return keys.labelled(
        frame.sort(*keys.names, -pl.col(unit), "label", nulls_last=True).rename({"label": of})
    )


def percentiles(source: Tables, by: By = None) -> pl.DataFrame:
    """Exact, by nearest rank: each is the count of some request."""
    keys = _keys(source, by)
    group = [*keys.names, "measure"]

    def part_counts(requests: pl.LazyFrame) -> pl.DataFrame:
        counts = requests.select(*keys.names, *TOKEN_COUNTS)
        rows = counts.unpivot(index=keys.names, variable_name="measure").drop_nulls("value")
        return sums.of_part(eager(rows), [*group, "value"], {"requests": sums.one()})

    value, count = pl.col("value"), pl.col("requests")
    frame = (
        sums.total(each_part(source, keys, part_counts), [*group, "value"])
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


def largest(source: Tables, limit: int, prices: pl.DataFrame | None = None) -> pl.DataFrame:
    size = pl.coalesce("total_tokens", pl.sum_horizontal(TOKEN_COUNTS[:2]))

    def top(requests: pl.LazyFrame) -> pl.LazyFrame:
        return requests.filter(size > 0).sort(-size, "record").head(limit)

    columns = ("record", "file", "line", "request_date", "model", "endpoint", *TOKEN_COUNTS, "cost")
    parts = each_part(
        source, Keys((), ()), lambda rows: detached(eager(with_cost(top(rows), prices).select(columns)))
    )
    return eager(top(pl.concat(parts).lazy()))


def _without_repeats(table: str, part: Part) -> pl.LazyFrame:
    repeats = part["requests"].filter("is_repeat").select("record")
    return part[table].join(repeats, on="record", how="anti", maintain_order="left")


def drop_repeats(tables: Tables) -> Tables:
    def without_repeats(part: Part) -> Part:
        # The requests come last, as the other tables' views look for the repeats among them.
        for table in reversed(list(tables.format.tables)):
            part = part.with_view(table, partial(_without_repeats, table))
        return part

    parts = [part if tables.spares(part) else without_repeats(part) for part in tables.parts]
    return replace(tables, parts=parts)


def repeat_count(tables: Tables) -> int:
    return int(tables.gather(lambda part: part["requests"].select(pl.sum("is_repeat"))).sum().item())
