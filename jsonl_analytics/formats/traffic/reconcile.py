"""Applies the rules that span the rows of an extract: repeated calls, threads, and files against assets."""

from collections.abc import Iterator, Mapping

import polars as pl

from jsonl_analytics.core.declarations import INT, PROVENANCE
from jsonl_analytics.core.findings import Findings, Rework, finding, later_repeats
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic.tables import FILES, REQUESTS, THREADED_ENDPOINTS
from jsonl_analytics.frames import eager, positions_in, repeated_values
from jsonl_analytics.sources.paths import ids_in_name

_IS_THREADED = pl.col("endpoint").is_in(THREADED_ENDPOINTS)
_TIME = pl.col("request_date").cast(INT).alias("time")
_AN_HOUR = 3600 * 10**6
_LINKS = {"record": INT, "parent": INT}


def linked(tables: Tables, repeats: pl.DataFrame) -> Rework:
    of_repeats = repeats.select("record", parent="earlier").cast(INT)
    clues = ("conversation_id", "previous_response_id", "history_hashes")
    counts = (
        tables.gather(lambda part: part["requests"].select(pl.col(clues).count())).sum().row(0, named=True)
    )
    links = [of_repeats]
    if counts["conversation_id"]:
        links.append(_by_conversation(tables))
    if counts["previous_response_id"]:
        links.append(_by_response_id(tables))
    if counts["history_hashes"]:
        links.append(_by_history(tables, of_repeats))
    return Rework("requests", _threads(pl.concat(links).unique("record", keep="first")), _with_threads)


def _with_threads(threads: pl.DataFrame, part: Part) -> pl.LazyFrame:
    thread = (
        pl.col("record").replace(threads["record"], threads["thread"]) if threads.height else pl.col("record")
    )
    return part["requests"].with_columns(thread=pl.when(_IS_THREADED).then(thread))


def _with_key(tables: Tables, column: str) -> pl.DataFrame:
    def query(part: Part) -> pl.LazyFrame:
        return part["requests"].filter(pl.col(column) != "").select("record", key=pl.col(column).hash())

    return tables.gather(query)


def _by_conversation(tables: Tables) -> pl.DataFrame:
    links = _with_key(tables, "conversation_id").select("record", parent=pl.min("record").over("key"))
    return links.filter(pl.col("record") != pl.col("parent"))


def _by_response_id(tables: Tables) -> pl.DataFrame:
    children = _with_key(tables, "previous_response_id")
    parents = _with_key(tables, "response_id").group_by("key").agg(parent=pl.min("record"))
    return children.join(parents, on="key").select(*_LINKS)


def _hashes(part: Part, column: str) -> pl.LazyFrame:
    rows = part["requests"].filter(pl.col(column).is_not_null())
    rows = rows.select("record", _TIME, "failed", key=pl.col(column).str.split(" "))
    return rows.explode("key").with_columns(pl.col("key").hash())


def _by_history(tables: Tables, repeats: pl.DataFrame) -> pl.DataFrame:
    """A call continues the one that gave the last of its history's answers that is in the log."""
    answers = tables.gather(lambda part: _hashes(part, "answer_hashes")).join(
        repeats, on="record", how="anti"
    )
    if not answers.height:
        return pl.DataFrame(schema=_LINKS)
    known = answers["key"].unique().sort()

    def last_known(part: Part) -> pl.LazyFrame:
        turns = eager(_hashes(part, "history_hashes"))
        turns = turns.filter(positions_in(known, turns["key"]).is_not_null())
        return turns.filter(pl.col("record").is_last_distinct()).lazy()

    children = tables.gather(last_known).join(repeats, on="record", how="anti")
    answers = answers.join(children, on="key", how="semi")
    is_shared = answers["key"].is_duplicated()
    only_parents = answers.filter(~is_shared).select("key", parent="record")
    undecided = children.join(only_parents, on="key", how="anti")
    return pl.concat(
        [
            children.join(only_parents, on="key").select(*_LINKS),
            pl.DataFrame(_assign_parents(answers.filter(is_shared), undecided), _LINKS, orient="row"),
        ]
    )


def _assign_parents(answers: pl.DataFrame, children: pl.DataFrame) -> Iterator[tuple[int, int]]:
    """Many conversations may open alike. A child takes the latest of them that no other has continued."""
    first_answer = answers.group_by("key").agg(earliest=pl.col("time").min())
    # Whatever the clocks say, no child comes before every answer.
    children = children.join(first_answer, on="key").with_columns(time=pl.max_horizontal("time", "earliest"))
    events = pl.concat(
        [answers.with_columns(is_child=False), children.drop("earliest").with_columns(is_child=True)]
    )
    events = events.sort("key", "time", "is_child", "record").select(
        "key", "record", "time", "is_child", "failed"
    )

    current_key, parent, parent_time = None, 0, 0
    waiting: list[tuple[int, int]] = []
    for key, record, time, is_child, failed in events.fill_null(0).iter_rows():
        if key != current_key:
            current_key, parent_time, waiting = key, 0, []
        if not is_child:
            waiting.append((record, time))
            continue
        # If only far older ones wait, the child is rather the last parent's, with its answer generated again.
        if waiting and (not parent_time or waiting[-1][1] >= parent_time - _AN_HOUR):
            # A failed call leaves its parent to the retry.
            parent, parent_time = waiting[-1] if failed else waiting.pop()
        yield record, parent


def _threads(links: pl.DataFrame) -> pl.DataFrame:
    """Each linked `record`, with its `thread`. Every round doubles the steps taken towards the root."""
    records = pl.concat([links["record"], links["parent"]]).unique().sort()
    lowest = pl.int_range(len(records), dtype=pl.UInt32, eager=True)
    ancestor = lowest.clone().scatter(
        records.search_sorted(links["record"]), records.search_sorted(links["parent"])
    )
    for _ in range(len(records).bit_length()):
        # Ids can form a loop, which has no root. The lowest record on it stands in.
        lowest = pl.select(pl.min_horizontal(lowest, lowest.gather(ancestor).alias("further"))).to_series()
        ancestor = ancestor.gather(ancestor)
    roots = pl.DataFrame({"record": records, "root": lowest.gather(ancestor)})
    return roots.select("record", thread=pl.min("record").over("root"))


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
