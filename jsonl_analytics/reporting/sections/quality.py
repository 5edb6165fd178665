"""What became of a dataset's records."""

from dataclasses import replace

import polars as pl

from jsonl_analytics.analysis import privacy
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.loaders.format import INT, ISSUES, STRING, gather
from jsonl_analytics.reporting.model import Quality
from jsonl_analytics.validation.issues import ERRORS, WARNINGS, severity

MOST_EXAMPLES = 20


def _with_issues(corpus: Corpus) -> Corpus | None:
    refs = tuple(ref for ref in corpus.refs if ref.summary.codes)
    return replace(corpus, refs=refs) if refs else None


def first_issues(corpus: Corpus, limit: int) -> pl.DataFrame:
    flawed = _with_issues(corpus)
    return flawed.scan("issues").head(limit).collect() if flawed else ISSUES.frame([])


def quality(corpus: Corpus, has_text: bool = True) -> Quality:
    counts = corpus.counts
    codes = pl.DataFrame(list(counts.codes.items()), schema={"code": STRING, "issues": INT}, orient="row")
    codes = codes.select(
        severity().alias("severity"), "code", "issues", meaning=pl.col("code").replace(ERRORS | WARNINGS)
    )
    examples = ISSUES.frame([])
    if flawed := _with_issues(corpus):
        turn = pl.int_range(pl.len()).over("code")
        examples = gather(flawed, lambda part: part["issues"].filter(turn < MOST_EXAMPLES))
        # Every code gets an example before any gets a second.
        examples = examples.sort(turn, "severity", maintain_order=True).head(max(MOST_EXAMPLES, codes.height))
    return Quality(
        corpus.name,
        corpus.format.name,
        *counts[:4],
        codes.sort("severity", -pl.col("issues"), "code"),
        examples if has_text else privacy.issues_without_text(examples, corpus.format),
    )
