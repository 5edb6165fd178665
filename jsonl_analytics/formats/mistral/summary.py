"""What a report on API traffic found, in a few sentences."""

from typing import Any

import polars as pl

from jsonl_analytics.reporting.prose import money, percent
from jsonl_analytics.wording import counted, shortened

_MOST_PRICED = 0.9


def sentences(
    totals: dict[str, Any], models: pl.DataFrame, failures: pl.DataFrame, currency: str | None
) -> list[str]:
    return [_of_usage(totals, models, currency), _of_failures(totals, failures)]


def _of_usage(totals: dict[str, Any], models: pl.DataFrame, currency: str | None) -> str:
    requests = counted(totals["requests"], "request")
    if totals["cost"] is not None and totals["cost_coverage"] < _MOST_PRICED:
        priced = percent(totals["cost_coverage"], 1)
        return (
            f"Only {priced} of {requests} could be priced, and those cost {money(totals['cost'], currency)}."
        )
    if totals["cost"] is not None:
        is_part = totals["unpriced_requests"] or totals["partly_priced_requests"]
        start = f"{requests} cost {'at least ' if is_part else ''}{money(totals['cost'], currency)}"
        measure = "cost"
    elif totals["total_tokens"]:
        start, measure = f"{requests} used {counted(totals['total_tokens'], 'token')}", "total_tokens"
    else:
        return f"No usage is known of {requests}."
    named = models.drop_nulls(["model", measure]).sort(measure, descending=True, maintain_order=True)
    is_tie = named.height > 1 and named[measure][0] == named[measure][1]
    if not named.height or is_tie or not totals[measure]:
        return f"{start}."
    model, most = named.select("model", measure).row(0)
    share = "all" if named.height == 1 and most >= totals[measure] else percent(most, totals[measure])
    return f"{start}; {share} of {'that' if measure == 'cost' else 'them'} went to {shortened(model, 60)}."


def _of_failures(totals: dict[str, Any], failures: pl.DataFrame) -> str:
    failed, unanswered = totals["failed_requests"], totals["unanswered_requests"]
    sentence = "None failed"
    if failed:
        sentence = f"In all, {failed:,} ({percent(failed, totals['requests'])}) failed"
        counts = failures.sort("requests", descending=True)
        if counts.height == 1 or (counts.height and counts["requests"][0] > counts["requests"][1]):
            sentence += (
                f", {'most often ' if counts.height > 1 else ''}with {shortened(counts['error_type'][0], 60)}"
            )
    return f"{sentence}, and {unanswered:,} got no result." if unanswered else f"{sentence}."
