"""Applies the rules that span the rows of traffic: repeated calls, files against assets, and threads.

Only record numbers, times and short hashes are gathered, and never a call's text.
"""

from collections.abc import Iterator, Mapping

import polars as pl

from jsonl_analytics.core.capabilities import Findings, Rework, finding, later_repeats
from jsonl_analytics.core.declarations import INT, PROVENANCE
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic.tables import FILES, REQUESTS, THREADED_ENDPOINTS
from jsonl_analytics.frames import eager, positions_in, repeated_values
from jsonl_analytics.sources.paths import ids_in_name

_CALL = pl.coalesce("call_hash", "content_hash")
_AN_HOUR = 3600 * 10**6
_LINKS = {"record": INT, "parent": INT}


def reconcile(tables: Tables, assets: Mapping[str, str]) -> Findings:
    repeats, files = _repeats(tables), _files_with_assets(tables, assets)
    likeness = pl.when("is_exact").then(pl.lit("date, request and response")).otherwise(pl.lit("response id"))
    repeat_message = pl.format("the call at {} has the same {}", "earlier_place", likeness)
    # Assets are optional, so their absence is a fault only in an extract that has some.
    missing = files.filter(pl.col("asset").is_null() & bool(assets)).sort("record", "position")
    asset_message = pl.format('no asset is named for the file id "{}"', pl.col("file_id").str.head(60))
    spare = _spare_assets(tables, assets) if assets else []
    return Findings(
        [
            finding(repeats, "repeated_request", None, repeat_message),
            finding(missing.with_columns(earlier=None), "missing_asset", "file_mapping", asset_message),
        ],
        updates={
            "requests": repeats.select("record", is_repeat=pl.col("record").is_not_null()),
            "files": files.select("record", "position", "status", "asset"),
        },
        additions={"files": FILES.frame([(None, None, None, None, "unreferenced", name) for name in spare])},
        reworks=[Rework("requests", _threads(_links(tables, repeats)), _with_threads)],
    )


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


def _files_with_assets(tables: Tables, assets: Mapping[str, str]) -> pl.DataFrame:
    """Give the mapped files that have no status yet, each with its `status` and any `asset`."""

    def unresolved(part: Part) -> pl.LazyFrame:
        files = part["files"].filter(pl.col("status").is_null()).drop("url")
        return files.join(part["requests"].select("record", "line"), on="record", maintain_order="left")

    files = tables.gather(unresolved)
    by_id = {file_id: name for path, name in assets.items() for file_id in ids_in_name(path)}
    asset = pl.Series([by_id.get(file_id) for file_id in files["file_id"]], dtype=pl.String)
    status = pl.when(pl.col("asset").is_null()).then(pl.lit("missing")).otherwise(pl.lit("present"))
    return files.with_columns(asset=asset).with_columns(status=status)


def _spare_assets(tables: Tables, assets: Mapping[str, str]) -> list[str]:
    """Name the assets that no call refers to, and that no export among the inputs lists already."""
    files = tables.gather(lambda part: part["files"].select("file_id", "asset"))
    used, listed = set(files["file_id"]), set(files["asset"])
    return [
        name for path, name in assets.items() if used.isdisjoint(ids_in_name(path)) and name not in listed
    ]


def _links(tables: Tables, repeats: pl.DataFrame) -> pl.DataFrame:
    """Give each `record` that continues or repeats another its `parent`. The first clue decides."""
    clues = pl.col("conversation_id", "previous_response_id", "history_hashes")
    counts = tables.gather(lambda part: part["requests"].select(clues.count())).sum().row(0, named=True)
    repeat_links = repeats.select("record", parent="earlier").cast(INT)
    links = [repeat_links]
    if counts["conversation_id"]:
        calls = _hashed(tables, "conversation_id").select("record", parent=pl.min("record").over("key"))
        links.append(calls.filter(pl.col("record") != pl.col("parent")))
    if counts["previous_response_id"]:
        parents = _hashed(tables, "response_id").group_by("key").agg(parent=pl.min("record"))
        links.append(_hashed(tables, "previous_response_id").join(parents, on="key").select(*_LINKS))
    if counts["history_hashes"]:
        links.append(_links_by_history(tables, repeat_links))
    return pl.concat(links).unique("record", keep="first")


def _hashed(tables: Tables, column: str) -> pl.DataFrame:
    value = pl.col(column)
    return tables.gather(lambda part: part["requests"].filter(value != "").select("record", key=value.hash()))


def _turn_keys(part: Part, column: str) -> pl.LazyFrame:
    """Give a row for each digest in a column that lists them."""
    rows = part["requests"].filter(pl.col(column).is_not_null())
    time = pl.col("request_date").cast(INT).alias("time")
    rows = rows.select("record", time, "failed", key=pl.col(column).str.split(" "))
    return rows.explode("key").with_columns(pl.col("key").hash())


def _links_by_history(tables: Tables, repeats: pl.DataFrame) -> pl.DataFrame:
    """A call continues the one that gave the last of its history's answers that is in the log."""
    answers = tables.gather(lambda part: _turn_keys(part, "answer_hashes"))
    answers = answers.join(repeats, on="record", how="anti")
    if not answers.height:
        return pl.DataFrame(schema=_LINKS)
    known = answers["key"].unique().sort()

    def last_known(part: Part) -> pl.LazyFrame:
        turns = eager(_turn_keys(part, "history_hashes"))
        turns = turns.filter(positions_in(known, turns["key"]).is_not_null())
        return turns.filter(pl.col("record").is_last_distinct()).lazy()

    children = tables.gather(last_known).join(repeats, on="record", how="anti")
    answers = answers.join(children, on="key", how="semi")
    is_shared = answers["key"].is_duplicated()
    only_parents = answers.filter(~is_shared).select("key", parent="record")
    undecided = children.join(only_parents, on="key", how="anti")
    assigned = pl.DataFrame(_assign_parents(answers.filter(is_shared), undecided), _LINKS, orient="row")
    return pl.concat([children.join(only_parents, on="key").select(*_LINKS), assigned])


def _assign_parents(answers: pl.DataFrame, children: pl.DataFrame) -> Iterator[tuple[int, int]]:
    """Many conversations may open alike. A child takes the latest of them that no other has continued."""
    first_answer = answers.group_by("key").agg(earliest=pl.col("time").min())
    # Whatever the clocks say, no child comes before every answer.
    children = children.join(first_answer, on="key").with_columns(time=pl.max_horizontal("time", "earliest"))
    order = ("key", "time", "is_child", "record")
    sides = [answers.with_columns(is_child=False), children.drop("earliest").with_columns(is_child=True)]
    events = pl.concat(sides).sort(order).select(*order, "failed")

    current_key, parent, parent_time = None, 0, 0
    waiting: list[tuple[int, int]] = []
    for key, time, is_child, record, failed in events.fill_null(0).iter_rows():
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
    """Give each linked `record` its `thread`. Every round doubles the steps taken towards the root."""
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


def _with_threads(threads: pl.DataFrame, part: Part) -> pl.LazyFrame:
    thread = pl.col("record")
    if threads.height:
        thread = thread.replace(threads["record"], threads["thread"])
    is_threaded = pl.col("endpoint").is_in(THREADED_ENDPOINTS)
    return part["requests"].with_columns(thread=pl.when(is_threaded).then(thread))
