"""Charts of all the runs: a point for each, and curves where their names hold a step."""

from collections.abc import Iterator, Sequence

import polars as pl

from jsonl_analytics.core.glossary import Glossary, Term
from jsonl_analytics.reporting.model import Chart
from jsonl_analytics.run_names import short_names, step_in

_MOST_METRICS, _MOST_CURVES = 4, 8


def run_charts(runs: pl.DataFrame, metrics: Sequence[str], terms: Glossary) -> Iterator[Chart]:
    """`runs` has `run`, and each metric with its interval."""
    steps = _steps(runs["run"])
    present = [name for name in metrics if name in runs and runs[name].count()]
    varying = [name for name in present[1:] if runs[name].n_unique() > 1]
    for at, name in enumerate([*present[:1], *varying][:_MOST_METRICS]):
        ends = {end: f"{name}_{end}" for end in ("low", "high") if f"{name}_{end}" in runs}
        points = runs.select("run", value=name, **ends).drop_nulls("value")
        if at == 0 or steps is None:
            yield _interval_plot(name, terms[name], points)
        if steps is not None:
            yield _curve(name, terms[name], points, steps)


def _steps(names: pl.Series) -> pl.DataFrame | None:
    """None unless they make a few curves, each with one run at a step."""
    rows = [(name, *step) for name in names if (step := step_in(name))]
    schema = {"run": pl.String, "series": pl.String, "word": pl.String, "key": pl.Float64}
    steps = pl.DataFrame(rows, schema, orient="row").filter(pl.len().over("series") > 1)
    if not 0 < steps["series"].n_unique() <= _MOST_CURVES or steps["word"].n_unique() > 1:
        return None
    return None if steps.select("series", "key").is_duplicated().any() else steps


def _interval_plot(name: str, term: Term, points: pl.DataFrame) -> Chart:
    return Chart(
        f"runs_{name}",
        f"{term.label} of each run",
        "intervals",
        points.drop("run").with_columns(key=pl.Series(short_names(points["run"].to_list()), dtype=pl.String)),
        "With 95% intervals. Runs whose intervals overlap may still differ, in a paired test.",
        value_title=term.with_unit,
        is_share=term.kind == "rate",
    )


def _curve(name: str, term: Term, points: pl.DataFrame, steps: pl.DataFrame) -> Chart:
    word = steps["word"][0]
    frame = points.join(steps.drop("word"), on="run").sort("series", "key")
    return Chart(
        f"curve_{name}",
        f"{term.label} by {word}",
        "curve",
        frame.drop("run"),
        "The band is the 95% interval.",
        key_title=word,
        value_title=term.with_unit,
        is_share=term.kind == "rate",
    )
