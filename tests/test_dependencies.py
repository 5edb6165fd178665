"""What we use of Polars that it calls unstable. A failure here says which assumption an upgrade broke."""

import os
import re
import subprocess
import sys

import polars as pl
from polars.io.plugins import register_io_source
from support import SAMPLES

EVERYTHING = """
import sys
import polars as pl
import jsonl_analytics as ja
from jsonl_analytics import limits

limits.CHUNK_BYTES = 400_000
datasets = ja.read_all(sys.argv[1])
ja.export(*datasets, folder=sys.argv[2])
ja.report(*ja.read_all(sys.argv[2]))
runs = [ja.read(f"{sys.argv[1]}/lmchallenge/{n}gram.wr.jsonl.gz") for n in (2, 3)]
ja.lmchallenge.compare_report(*runs)
ja.lmchallenge.metrics(runs[0]["tokens"], "user")
"""


def test_we_use_no_unstable_function_but_those_tested_here(tmp_path):
    words = [sys.executable, "-c", EVERYTHING, SAMPLES, tmp_path / "out"]
    done = subprocess.run(
        words, env=os.environ | {"POLARS_WARN_UNSTABLE": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    used = set(re.findall(r"UnstableWarning: (.*?) is considered unstable", done.stderr))
    assert used == {
        *(
            "`collect_batches`",
            "`is_row_separable`",
            "`item`",
            "`read_lines`",
            "`register_io_source`",
            "`scan_lines`",
        ),
        "The `extra_columns` parameter of `scan_csv`",
    }


def test_read_lines_ends_a_line_at_lf_alone_and_drops_one_cr():
    lines = pl.read_lines("{\r\n\n a\u2028b\r\r\nc\rd".encode())
    assert lines.to_series().to_list() == ["{", "", " a\u2028b\r", "c\rd"]


def test_collect_batches_keeps_the_order():
    rows = pl.select(n=pl.int_range(1000))
    assert pl.concat(rows.lazy().collect_batches(chunk_size=7)).equals(rows)


def test_an_io_source_is_told_the_columns_and_the_filter():
    told = []

    def source(columns, predicate, limit, _):
        told.append((columns, predicate is not None, limit))
        yield pl.DataFrame({"a": [1, 2]}).filter(predicate)

    frame = register_io_source(source, schema={"a": pl.Int64, "b": pl.Int64})
    assert frame.filter(a=2).select("a").collect().rows() == [(2,)]
    assert told == [(["a"], True, None)]


def test_an_expression_knows_whether_it_looks_across_rows():
    assert (pl.col("a") + 1).meta.is_row_separable() and not pl.col("a").rank().meta.is_row_separable()


def test_scan_csv_can_ignore_the_fields_beyond_a_schema():
    options = {"has_header": False, "truncate_ragged_lines": True, "extra_columns": "ignore"}
    assert pl.scan_csv(b"a,b,c\nd\n", schema={"x": pl.String}, **options).collect().rows() == [("a",), ("d",)]


def test_item_gives_the_only_value():
    assert pl.select(pl.lit(pl.Series([7])).item()).rows() == [(7,)]


def test_polars_reads_the_setting_that_bounds_the_sample_of_a_join():
    join = "import polars as pl; a = pl.LazyFrame({'k': [1]}); a.join(a, on='k').collect(engine='streaming')"
    env = os.environ | {"POLARS_JOIN_SAMPLE_LIMIT": "no number"}
    done = subprocess.run([sys.executable, "-c", join], env=env, capture_output=True, text=True)
    assert "POLARS_JOIN_SAMPLE_LIMIT" in done.stderr or "ParseIntError" in done.stderr
