"""DuckDB, checking nothing: peer.py KIND FILE [TARGET.parquet]

It prints the headline metrics, or copies the records to one nested Parquet file.
"""

import sys

import duckdb

_TOKEN = {"user": "VARCHAR", "message": "BIGINT", "token": "BIGINT", "target": "VARCHAR"}
_SIZES = 'count(*), sum(length(target)), count(DISTINCT "user"), count(DISTINCT ("user", message))'
_BEST = "list_max([0.8 * c[2]::DOUBLE + greatest(0.2 * c[3]::DOUBLE, -5) FOR c IN results IF c[1] {} target])"
_COMPLETED = "list_transform(completions, lambda offer, at_: list_contains(offer[:2], target[at_:]))"
_HEADLINES = {
    "we": (_TOKEN | {"logp": "DOUBLE"}, f"{_SIZES}, count(logp), avg(logp)"),
    "wc": (
        _TOKEN | {"completions": "VARCHAR[][]"},
        f"{_SIZES}, sum(1 / list_position(completions[1], target)), count_if(true IN {_COMPLETED})",
    ),
    "wr": (
        _TOKEN | {"results": "VARCHAR[][]"},
        f"{_SIZES}, count_if({_BEST.format('=')} > coalesce({_BEST.format('<>')}, -1e9))",
    ),
    "mistral": (
        {"model": "VARCHAR", "request_date": "TIMESTAMP", "request": "JSON", "response": "JSON"},
        "request_date::DATE, model, response->>'$.choices[0].finish_reason', count(*), "
        "sum(json_array_length(request, '$.messages')), "
        + ", ".join(f"sum((response->>'$.usage.{n}_tokens')::BIGINT)" for n in ("prompt", "completion")),
    ),
    "custom": (
        {"model": "VARCHAR", "result": "STRUCT(correct BOOLEAN, score DOUBLE)", "seconds": "DOUBLE"},
        "model, count(*), avg(result.correct::INT), avg(result.score), avg(seconds)",
    ),
}


def main(kind: str, path: str, target: str | None = None) -> None:
    columns, headline = _HEADLINES[kind]
    source = f"read_ndjson(?, columns = {columns})"
    if target is None:
        print(duckdb.execute(f"SELECT {headline} FROM {source} GROUP BY ALL", [path]).fetchone())
    else:
        quoted = target.replace("'", "''")
        duckdb.execute(f"COPY (FROM {source}) TO '{quoted}' (FORMAT parquet)", [path])


if __name__ == "__main__":
    main(*sys.argv[1:])
