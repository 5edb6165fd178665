"""The tools that check nothing: peers.py duckdb|polars KIND FILE"""

import sys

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
}


def duckdb_query(kind: str, path: str) -> None:
    """Headline metrics only: no fingerprint, interval, fit or streamed usage."""
    import duckdb

    columns, headline = _HEADLINES[kind]
    source = f"read_ndjson(?, columns = {columns})"
    print(duckdb.execute(f"SELECT {headline} FROM {source} GROUP BY ALL", [path]).fetchone())


def polars_read(kind: str, path: str) -> None:
    """Only reads."""
    import polars as pl

    types = {"VARCHAR[][]": pl.List(pl.List(pl.String)), "BIGINT": pl.Int64, "DOUBLE": pl.Float64}
    schema = {name: types.get(sql, pl.String) for name, sql in _HEADLINES[kind][0].items()}
    print(pl.read_ndjson(path, schema=schema).height)


if __name__ == "__main__":
    {"duckdb": duckdb_query, "polars": polars_read}[sys.argv[1]](*sys.argv[2:])
