"""Exports and rejected lines, for one dataset or for the several that a mixed folder gives."""

import base64
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from jsonl_analytics.analysis.registry import ANALYSES
from jsonl_analytics.api.provenance import PathLike, PriceTable, Provenance, joint, price_table
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.export import staging, write
from jsonl_analytics.loaders.format import INT, STRING, eager
from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.sections.quality import first_issues


def require_records(corpora: Sequence[Corpus]) -> None:
    for run in (run for corpus in corpora for run in corpus.runs()):
        if not run.counts.accepted:
            first = cells.issue_lines(first_issues(run, 1))
            cause = f"; the first fault is at {first[0][0]}: {first[0][3]}" if first else ""
            raise InputError(f"{run.name}: no record was accepted ({run.counts.rejected:,} rejected){cause}")


def prices_for(corpora: Sequence[Corpus], prices: PriceTable) -> pl.DataFrame | None:
    if prices is not None and not any(ANALYSES[corpus.format.name].has_prices for corpus in corpora):
        raise UsageError(f"prices do not apply to the {corpora[0].format.name} format")
    return price_table(prices)


def export(
    corpora: Sequence[Corpus],
    provenances: Sequence[Provenance],
    folder: PathLike,
    storage: str,
    overwrite: bool,
    text: bool,
    prices: PriceTable,
) -> pl.DataFrame:
    require_records(corpora)
    table, provenance = prices_for(corpora, prices), joint(provenances, text, prices)
    plan = write.Export(
        Path(folder), storage, overwrite, text, table, provenance.settings, provenance.skipped
    )
    rows = [(name, entry.rows) for name, entry in write.write(corpora, plan, provenance.paths).tables.items()]
    return pl.DataFrame(rows, schema={"table": STRING, "rows": INT}, orient="row")


def write_rejects(corpora: Sequence[Corpus], inputs: Sequence[Path], file: PathLike) -> None:
    last = b"\n"
    with staging.new_file(Path(file), inputs) as out:
        for corpus in corpora:
            for frame in corpus.stream(lambda part: eager(part["rejects"].select("raw_text", "raw_base64"))):
                for text, exact in frame.iter_rows():
                    # Only a file's last line can lack its end, and it must not run into the next file's.
                    out.write(b"" if last.endswith((b"\n", b"\r")) else b"\n")
                    raw = base64.b64decode(exact) if exact else text.encode()
                    out.write(raw)
                    last = raw or b"\n"
