"""The rules that span the rows of an extract: repeated calls, threads, and files against assets."""

from collections.abc import Mapping

import polars as pl

from jsonl_analytics.formats.mistral.linking import linked
from jsonl_analytics.formats.mistral.tables import FILES, REQUESTS
from jsonl_analytics.frames import repeated_values
from jsonl_analytics.sources.paths import ids_in_name
from jsonl_analytics.tables.declarations import PROVENANCE
from jsonl_analytics.tables.findings import Findings, finding, later_repeats
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables

_CALL = pl.coalesce("call_hash", "content_hash")


def _repeats(tables: Tables) -> pl.DataFrame:
    # Sixty-four bits of the digest find the suspects, in far less memory than whole rows take.
    short = _CALL.hash()
    suspects = repeated_values(tables.gather(lambda part: part["requests"].select(short)).to_series())
    rows = REQUESTS.frame([]).with_columns(call=_CALL)
    if len(suspects):
        is_suspect = short.is_in(suspects.implode())
        rows = tables.gather(
            lambda part: part["requests"].filter(is_suspect).select(*PROVENANCE, "content_hash", call=_CALL)
        )
    is_exact = pl.col("content_hash") == pl.col("content_hash").first().over("call")
    return later_repeats(rows.with_columns(is_exact=is_exact), "call")


def _spare_assets(tables: Tables, assets: Mapping[str, str]) -> list[str]:
    """Those that no call refers to, and that no export among the inputs lists already."""
    files = tables.gather(lambda part: part["files"].select("file_id", "asset"))
    used, listed = set(files["file_id"]), set(files["asset"])
    return [
        name for within, name in assets.items() if used.isdisjoint(ids_in_name(within)) and name not in listed
    ]


def reconcile(tables: Tables, assets: Mapping[str, str]) -> Findings:
    repeats = _repeats(tables)
    likeness = pl.when("is_exact").then(pl.lit("date, request and response")).otherwise(pl.lit("response id"))
    message = pl.format("the call at {} has the same {}", "earlier_place", likeness)

    def unresolved(part: Part) -> pl.LazyFrame:
        files = part["files"].filter(pl.col("status").is_null()).drop("url")
        return files.join(part["requests"].select("record", "line"), on="record", maintain_order="left")

    mapped = tables.gather(unresolved)
    by_id = {file_id: name for within, name in assets.items() for file_id in ids_in_name(within)}
    mapped = mapped.with_columns(
        asset=pl.Series([by_id.get(file_id) for file_id in mapped["file_id"]], dtype=pl.String)
    ).with_columns(
        status=pl.when(pl.col("asset").is_null()).then(pl.lit("missing")).otherwise(pl.lit("present"))
    )
    spare = _spare_assets(tables, assets) if assets else []
    # Assets are optional, so their absence is a fault only in an extract that has some.
    missing = mapped.filter(pl.col("asset").is_null() & bool(assets))
    absent = pl.format('no asset is named for the file id "{}"', pl.col("file_id").str.head(60))
    return Findings(
        [
            finding(repeats, "repeated_request", None, message),
            finding(
                missing.sort("record", "position").with_columns(earlier=None),
                "missing_asset",
                "file_mapping",
                absent,
            ),
        ],
        updates={
            "requests": repeats.select("record", is_repeat=pl.col("record").is_not_null()),
            "files": mapped.select("record", "position", "status", "asset"),
        },
        additions={"files": FILES.frame([(None, None, None, None, "unreferenced", name) for name in spare])},
        reworks=[linked(tables, repeats)],
    )
