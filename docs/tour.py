"""A short tour of the samples, which `make demo` runs: python docs/tour.py [REPORT.html]"""

import sys
from pathlib import Path

import polars as pl

import jsonl_analytics as ja

SAMPLES = Path("data/samples")


def show(title: str, command: str, report: ja.Report, paragraphs: int) -> None:
    """The start of what the command prints."""
    print(f"== {title} ==\n$ jsonl-analytics {command}")
    shown = report.to_text(for_terminal=True).split("\n\n")[:paragraphs]
    print(*shown, sep="\n", end="\n\n")


def main(page: Path) -> None:
    logs = [SAMPLES / "lmchallenge" / f"{model}.we.jsonl.gz" for model in ("2gram", "3gram")]
    comparison = ja.lmchallenge.compare_report(*map(ja.read, logs))
    show("Is the new model better?", f"compare {logs[0]} {logs[1]}", comparison, paragraphs=3)

    steps = SAMPLES / "checkpoints"
    first = steps / "step-200.jsonl.gz"
    ranking = ja.lmchallenge.compare_report(ja.read(first), ja.read(steps))
    show("Which checkpoint is best?", f"compare {first} {steps}", ranking, paragraphs=1)

    labels = SAMPLES / "lean" / "problems.jsonl"
    gold = ja.read(labels)
    show("What is wrong with these Lean statements?", f"report {labels}", ja.report(gold), paragraphs=4)

    judges = SAMPLES / "judges"
    scores = ja.lean.score_report(gold, ja.read(judges), answered_only=True)
    show("Which judge finds those errors?", f"score {labels} {judges} --answered-only", scores, paragraphs=1)

    extract, prices = SAMPLES / "mistral" / "extract.zip", SAMPLES / "mistral" / "prices.csv"
    traffic = ja.read(extract)
    show(
        "What did the traffic cost?",
        f"report {extract} --prices {prices}",
        ja.report(traffic, prices=prices),
        2,
    )

    results, schema = SAMPLES / "custom" / "large.jsonl", SAMPLES / "custom" / "schema.json"
    records = ja.read(results, schema=schema)
    show(
        "A file with a schema of its own",
        f"report {results} --schema {schema}",
        ja.report(records),
        paragraphs=3,
    )

    damaged = SAMPLES / "lmchallenge" / "bad-rows.we.jsonl"
    show("Bad rows are left out, and named", f"report {damaged}", ja.report(ja.read(damaged)), paragraphs=2)

    folders = [SAMPLES / name for name in ("lmchallenge", "lean", "mistral", "threads", "batch")]
    tables = [pl.read_csv(table, comment_prefix="#") for table in (prices, SAMPLES / "batch" / "prices.csv")]
    all_prices = pl.concat(tables, how="diagonal_relaxed").with_columns(currency=pl.lit("USD"))
    ja.report(*ja.read_all(folders), records, prices=all_prices).save(page)
    print(f"The full report on every format, with charts, is in {page.resolve()}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo.html"))
