"""What each format's analysis adds to its dataset and to its export."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import polars as pl

from jsonl_analytics.analysis.glossary import columns
from jsonl_analytics.analysis.lean import labels
from jsonl_analytics.analysis.lean.answers import COUNTS, answer_counts
from jsonl_analytics.analysis.lmchallenge import metrics, outcomes, reranking, selection
from jsonl_analytics.analysis.mistral import usage
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.loaders import lean, lean_verdicts, lmchallenge
from jsonl_analytics.loaders.format import Column, Part, Table
from jsonl_analytics.loaders.mistral.tables import REQUESTS

Prices = pl.DataFrame | None


@dataclass(frozen=True)
class Analysis:
    prepare: Callable[[Corpus], Corpus] = lambda corpus: corpus
    """Fills the columns that depend on a whole run."""
    row_tables: dict[str, tuple[Table, Callable[[Part], pl.LazyFrame]]] = field(default_factory=dict)
    summary_tables: dict[str, tuple[Table, Callable[[Corpus, Prices], pl.DataFrame]]] = field(
        default_factory=dict
    )
    select: Callable[[Corpus, Sequence[str]], Corpus] | None = None
    with_completion_choices: Callable[[Corpus, int], Corpus] | None = None
    drop_repeats: Callable[[Corpus], Corpus] | None = None
    has_prices: bool = False


def _of(table: Table, *names: str) -> dict[str, Column]:
    return {name: table.columns[name] for name in names}


def _lean_counts(
    description: str, keys: dict[str, Column], of: str, by: str | None = None
) -> tuple[Table, Callable[[Corpus, Prices], pl.DataFrame]]:
    counts = columns("problems", "total", "share", "share_low", "share_high", "share_of")
    return Table(description, keys | counts), lambda corpus, _: labels.breakdown(corpus, by, of)


_METRICS, _CATEGORY = columns(*metrics.METRICS), columns("category")

ANALYSES = {
    "lmchallenge": Analysis(
        prepare=reranking.fitted,
        row_tables={"token_outcomes": (outcomes.TOKEN_OUTCOMES, outcomes.token_outcomes)},
        summary_tables={
            "run_metrics": (
                Table(
                    "One row a run. Null where it lacks the challenge.",
                    _of(lmchallenge.TOKENS, "run") | _METRICS,
                ),
                lambda corpus, _: metrics.metrics(corpus),
            ),
            "user_metrics": (
                Table("One row a user of a run.", _of(lmchallenge.TOKENS, "run", "user_id") | _METRICS),
                lambda corpus, _: metrics.metrics(corpus, "user"),
            ),
        },
        select=selection.select,
        with_completion_choices=selection.with_completion_choices,
    ),
    "lean": Analysis(
        summary_tables={
            "category_counts": _lean_counts("Problems by primary category.", _CATEGORY, "primary"),
            "source_category_counts": _lean_counts(
                "Problems by source and primary category.",
                _of(lean.PROBLEMS, "source") | _CATEGORY,
                "primary",
                "source",
            ),
            "category_pair_counts": _lean_counts(
                "Problems by primary and secondary category.",
                columns("primary_category", "secondary_category"),
                "cooccurrence",
            ),
            "detail_tag_counts": _lean_counts(
                "Problems by detail tag.", _of(lean.TAGS, "category", "tag"), "detail_tag"
            ),
            "meta_tag_counts": _lean_counts("Problems by meta tag.", _of(lean.TAGS, "tag"), "meta_tag"),
        }
    ),
    "lean-verdicts": Analysis(
        summary_tables={
            "answer_counts": (
                Table(
                    "Answers by judge and category.",
                    _of(lean_verdicts.VERDICT_TABLE, "judge", "category") | columns(*COUNTS),
                ),
                lambda corpus, _: answer_counts(corpus, ["judge", "category"]),
            )
        }
    ),
    "mistral": Analysis(
        summary_tables={
            "daily_usage": (
                Table(
                    "One row for each day, model and endpoint.",
                    columns("day") | _of(REQUESTS, "model", "endpoint") | columns(*usage.METRICS),
                ),
                lambda corpus, prices: usage.usage(corpus, ["day", "model", "endpoint"], prices),
            )
        },
        drop_repeats=usage.drop_repeats,
        has_prices=True,
    ),
}
