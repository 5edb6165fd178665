"""Price tables as people write them, and what a cost leaves out."""

import json
import zlib
from decimal import Decimal

import polars as pl
import pytest
from support import EXTRACT, SAMPLES, chat, write

import jsonl_analytics as ja

PRICE_TABLES = {
    "plain.csv": b"model,start,input,output,cached_input,page\nm,,2,6,0.5,\nm,2026-03-15,1,3,,\n"
    b"ocr,,,,,0.01\n",
    "excel.csv": "sep=;\r\nPrices\r\nModel;Start date;Input (€/1M);Output;Cached input;Per 1000 pages\r\n"
    "m;;2,00 €;6;0,5;\r\n;;;;;\r\nm;15.03.2026;1;3;;\r\nocr;;;;;10\r\n".encode("cp1252"),
    "table.toml": b"[[m]]\ninput = 2\noutput = 6\ncached_input = 0.5\n"
    b"[[m]]\nstart = 2026-03-15\ninput = 1\noutput = 3\n"
    b"[ocr]\npage = 0.01\n",
}


@pytest.mark.parametrize("name", PRICE_TABLES)
def test_cost(tmp_path, name):
    (prices := tmp_path / name).write_bytes(PRICE_TABLES[name])
    cached = {"prompt_tokens": 100, "completion_tokens": 10, "num_cached_tokens": 40}
    ocr = chat(model="ocr") | {
        "request": {"document": {}},
        "response": {"usage_info": {"pages_processed": 3}},
    }
    rows = [
        chat(usage=cached),
        chat(date="2026-03-15", usage=cached),
        ocr,
        chat(model="other"),
        chat(date=None),
    ]
    logs = ja.read(write(tmp_path / "log", rows))
    expected = [(60 * 2 + 40 * 0.5 + 10 * 6) / 1e6, (100 + 10 * 3) / 1e6, 0.03, None, None]
    assert ja.mistral.usage(logs, "line", prices=prices)["cost"].to_list() == pytest.approx(expected)
    assert ja.mistral.usage(logs, prices=prices).select("cost_coverage", "unpriced_requests").row(0) == (
        0.6,
        2,
    )


@pytest.mark.parametrize("row", ["m,03/04/2026,1", "m,,cheap", "m,,-1", 'm,,"1,500"', ",,1"])
def test_a_bad_price_names_its_line(tmp_path, row):
    (prices := tmp_path / "prices.csv").write_text(f"model,start,input\n{row}\n")
    with pytest.raises(ja.InputError, match=r"prices\.csv:2"):
        ja.mistral.usage(ja.read(write(tmp_path / "log", [chat()])), prices=prices)


@pytest.mark.parametrize("last_note", ["new", '"new"'])
def test_an_open_quote_does_not_swallow_a_later_price(tmp_path, last_note):
    calls, prices = ja.read(write(tmp_path / "log", [chat()])), tmp_path / "prices.csv"
    table = "model,start,input,output,notes\nm,,2,6,{}\nm,2026-01-01,1,3," + last_note + "\n"
    prices.write_text(table.format('"old'))
    with pytest.raises(ja.InputError, match=r"prices\.csv:2: .*check the quotes"):
        ja.mistral.usage(calls, prices=prices)
    for note in ('"old" list', '"old\nlist"'):
        prices.write_text(table.format(note))
        assert ja.mistral.usage(calls, prices=prices)["cost"].item() == pytest.approx(130e-6)


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """100 prompt and 10 completion tokens of `m`, and 3 pages of `ocr`."""
    ocr = chat(model="ocr") | {
        "request": {"document": {}},
        "response": {"pages": [], "usage_info": {"pages_processed": 3}},
    }
    return ja.read(write(tmp_path_factory.mktemp("calls") / "log", [chat(), ocr]))


USUAL_COST = (100 * 2 + 10 * 6) / 1e6


def cost(calls, folder, table, encoding="utf-8"):
    (path := folder / ("prices.toml" if "=" in table else "prices.csv")).write_text(table, encoding)
    return ja.mistral.usage(calls, prices=path)["cost"].item()


UNITS = {
    "per 1K": 1e3,
    "per 1k tokens": 1e3,
    "/1K": 1e3,
    "(1K tokens)": 1e3,
    "per thousand": 1e3,
    "per_1k_tokens": 1e3,
    "per 1,000 tokens": 1e3,
    "per 1.000 tokens": 1e3,
    "per 1 000 tokens": 1e3,
    "USD/ktok": 1e3,
    "per 1e3 tokens": 1e3,
    "per 100K": 1e5,
    "per hundred thousand tokens": 1e5,
    "per 10000 tokens": 1e4,
    "per 500 tokens": 500,
    "per 2.5M tokens": 2.5e6,
    "per 10M": 1e7,
    "per 1B tokens": 1e9,
    "per token": 1,
    "$/token": 1,
    "PerToken": 1,
    "$/MTok": 1e6,
    "per Mio. tokens": 1e6,
    "PER MILLION TOKENS": 1e6,
    "per 1,000,000": 1e6,
    "cents per 1K": 1e5,
    "(¢ / 1M tokens)": 1e8,
    "in US cents": 1e8,
}
PLACES = {
    "heading": 'model,"input {unit}","output {unit}"\nm,{input},{output}',
    "column": 'model,input,output,Unit\nm,{input},{output},"{unit}"',
    "row": 'model,input,output\n,"{unit}","{unit}"\nm,{input},{output}',
    "title": "Prices {unit}\n\nmodel,input,output\nm,{input},{output}",
    "footnote": "model;input;output\nm;{input};{output}\n;;\nAll prices {unit};;",
    "key": '[m]\ninput = {input}\noutput = {output}\nper = "{unit}"',
    "top key": 'unit = "{unit}"\n[[price]]\nmodel = "m"\ninput = {input}\noutput = {output}',
    "comment": "# Prices {unit}\n[m]\ninput = {input}\noutput = {output}",
}


@pytest.mark.parametrize("place", PLACES)
def test_a_unit_is_converted_wherever_it_stands(calls, tmp_path, place):
    found = {}
    for unit, tokens in UNITS.items():
        table = PLACES[place].format(unit=unit, input=2 * tokens / 1e6, output=6 * tokens / 1e6)
        found[unit] = cost(calls, tmp_path, table)
    assert found == pytest.approx(dict.fromkeys(UNITS, USUAL_COST))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "unit", ["per 1M characters", "per word", "per 1K frobs", "$/request", "per 1K per 1M"]
)
def test_a_unit_that_is_not_understood_is_refused(calls, tmp_path, place, unit):
    with pytest.raises(ja.InputError, match="unit"):
        cost(calls, tmp_path, PLACES[place].format(unit=unit, input=2, output=6))


@pytest.mark.parametrize(
    "table",
    [
        "model,input,output,per\nm,0.002,0.006,1000",
        "model,input,output\nm,$0.002 / 1K tokens,0.6 cents per 1K",
        "model,input,input unit,output,output unit\nm,0.002,1K tokens,6,1M tokens",
        "model,input,output,notes\nm,0.002,0.006,billed per 1K tokens",
        "model,input,output,currency\nm,200,600,cents",
        "model,input,output\nunit,1000,1000\nm,0.002,0.006",
        "model,max_input_tokens,input_cost_per_token,output_cost_per_token\nm,128000,2e-06,6e-06",
        "model,context window,input,output,output limit,cache write\nm,128k,2,6,8192,9",
        "Prices per model on 2026/03/01 (input/output)\nmodel,input 2026,output\nm,2,6",
        "Prices per 1K unless stated\nmodel,input per 1M,output per 1M\nm,2,6",
        "model,input,output,unit\n#m,1,1,per 1K\nm,2,6,",
        "model,input,output\nm,0.002,0.006\n# prices per 1K tokens, from the site, March",
        "model,input,output,notes\nm,0.002,0.006,$/1K",
        "model,input,output,(per 1K tokens)\nm,0.002,0.006",
        "Mistral API price list (USD per 1,000 tokens)\nmodel,input,output\nm,0.002,0.006",
        "# Rate limit 500K tokens per minute. VAT of 20 per cent not included\nmodel,input,output\nm,2,6",
        "model,start,end,input,output\nm,,2026-02-28,9,9\nm,2026-03-01,2026-03-01,2,6",
        "model,tier,input,output\nm,Standard,2,6\nm,batch,1,3",
        "model;input;output\nm;2,000;6,00",
        "model,input,output\nm,2.000,6",
        'model,input per 1B,output per 1B\nm,"$2,000","$6,000.00"',
        "model;input per 1B;output per 1B\nm;2.000;6 000,00",
    ],
)
def test_tables_that_mean_the_same(calls, tmp_path, table):
    assert cost(calls, tmp_path, table) == pytest.approx(USUAL_COST)


DOUBTFUL_TITLES = [
    "# 1K tokens is about 750 words",
    "# Converted from the per 1K prices",
    "# Budget for 100K tokens a day",
    "Pay-per-token price list",
    "Rounded to the nearest cent",
    "Prices per kilotoken",
    "Prices per half million tokens",
    "Prices per 1,00,000 tokens",
    "Prices in micro-dollars per token",
    "Prices in thousands of USD",
    "Prices 1k",
    "Prices $/000 tokens",
    "Precios por mil tokens",
]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("model,input per 1K,output\nm,0.002,0.006", "output has none"),
        ("model,input per 1K,output per 1K,unit\nm,2,6,1M tokens", "two different units"),
        ("model,input,output,unit\nm,2,6,tokens", "not understood"),
        ("model,input,output,unit\nocr,1,,1000 pages", "its unit is pages"),
        ("Prices per 1K\nmodel,input,output,page\nocr,,,1", "may or may not"),
        ("model,input,output\nm,2,6\nLegacy (per 1K tokens),,\nold,1,1", "may or may not"),
        ("[m]\ninput = 2 # was 0.003 per 1K\noutput = 6", "may or may not"),
        ("model,input,output,unit\nold,1,1,per 1K\nm,2,6,", "empty here"),
        ("model,input,output\nm,$2,6 €", "mixes"),
        *((f"{title}\nmodel,input,output\nm,2,6", "unit") for title in DOUBTFUL_TITLES),
        ("model,input (<100k tokens),output\nm,2,6", "not understood"),
        ("model,input,input,output\nm,2,3,6", "two columns"),
        ("model;input;output\nm;1,500;6", "ambiguous"),
        ("model;input;output\nm;1.500;6", "ambiguous"),
        ("model,input,output\nm,2K,6", "not a price"),
        ("model,input,output\nm,2 or 3,6", "not a price"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(calls, tmp_path, table, cause):
    with pytest.raises(ja.InputError, match=rf"prices\.\w+:\d.*{cause}"):
        cost(calls, tmp_path, table)


@pytest.mark.parametrize(
    "table",
    [
        "Per 1K tokens, and OCR per 1000 pages\nmodel,input,output,page\nm,0.002,0.006,\nocr,,,10",
        "Per 1K tokens\nmodel,input,output,page\nm,0.002,0.006,\nocr,,,0.01",
        "model,input,output,page,unit\nm,0.002,0.006,,1K tokens\nocr,,,1,100 pages",
    ],
)
def test_pages_have_a_unit_of_their_own(calls, tmp_path, table):
    assert cost(calls, tmp_path, table) == pytest.approx(USUAL_COST + 0.03)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("title", ["", "Preise für März\n", "Tarifs – été “2026”\n"])
def test_encodings(calls, tmp_path, encoding, title):
    rows = "".join(f"m{end}|2\xa0€|6\xa0€\r\n" for end in ("", *range(30)))
    assert cost(calls, tmp_path, f"{title}model|input|output\r\n{rows}", encoding) == pytest.approx(
        USUAL_COST
    )


@pytest.mark.parametrize(
    "spelling",
    [
        "{} Mar 2026",
        '"March {}, 2026"',
        "{}-Mar-26",
        "{}th MARCH 2026",
        "{}.3.2026",
        "2026/3/{}",
        "2026.03.{:02}",
    ],
)
def test_start_dates(calls, tmp_path, spelling):
    costs = [
        cost(calls, tmp_path, f"model,start,input,output\nm,{spelling.format(day)},2,6") for day in (1, 2)
    ]
    assert costs == [pytest.approx(USUAL_COST), None]


@pytest.mark.parametrize(
    "date", ["1 Mar", "Mar-26", "26-Mar-01", "2026", "26-03-15", "3/4/26", "1 Mar 2026 10:00 PST", "soon"]
)
def test_a_date_is_never_guessed(calls, tmp_path, date):
    with pytest.raises(ja.InputError, match="ambiguous or unreadable"):
        cost(calls, tmp_path, f"model,start,input,output\nm,{date},2,6")


def test_a_price_ends(calls, tmp_path):
    assert cost(calls, tmp_path, "model,valid until,input,output\nm,2026-02-28,2,6") is None


def test_frames_in_another_time_zone_or_without_the_later_columns(calls):
    prices = pl.DataFrame(
        {"model": "m", "start": "2026-03-01T12:00:00Z", "input": Decimal("2.000"), "output": 6}
    )
    local = calls["requests"].with_columns(pl.col("request_date").dt.convert_time_zone("America/Los_Angeles"))
    for frame in (local, local.drop("service_tier", "uses_extras")):
        assert ja.mistral.usage(frame, prices=prices)["cost"].item() == pytest.approx(USUAL_COST)


PRICES = pl.DataFrame({"model": "m", "input": 2, "output": 6, "page": 1})
COUNTS = {"prompt_tokens": 100, "completion_tokens": 10}
BILLED = [
    chat(0, usage=COUNTS | {"service_tier": "Default", "num_cached_tokens": 50}),
    chat(1, usage=COUNTS | {"service_tier": "priority"}),
    chat(2) | {"response": {"object": "error", "message": "Slow down"}},
    chat(3, usage=COUNTS | {"prompt_audio_seconds": 4}),
    chat(4, usage=COUNTS | {"connectors": {"web_search": 1}}),
    chat(5) | {
        "request": {"document": {}, "bbox_annotation_format": {"type": "json_schema"}},
        "response": {"pages": [], "usage_info": {"pages_processed": 1}},
    },
]  # fmt: skip


def test_a_report_says_what_its_cost_leaves_out(tmp_path):
    found = ja.report(ja.read(write(tmp_path / "log", BILLED)), prices=PRICES).to_dict()
    metrics, notes = found["datasets"][0]["metrics"], " ".join(found["notes"])
    assert metrics["cost"] == pytest.approx(3 * USUAL_COST + 1)
    assert [metrics[name] for name in ("unpriced_requests", "partly_priced_requests", "cost_coverage")] == [
        1,
        3,
        0.8,
    ]
    assert (
        "add the row m,priority," in notes and "full input rate for m" in notes and "of 3 requests" in notes
    )


def test_an_export_from_before_tiers_finds_them_in_its_bodies(tmp_path):
    logs = ja.read(write(tmp_path / "log", BILLED))
    logs.write_parquet(folder := tmp_path / "out")
    manifest = json.loads((folder / "manifest.json").read_bytes())
    (entry,) = manifest["tables"]["requests"]["files"]
    part = folder / entry["path"]
    pl.read_parquet(part.read_bytes()).drop("service_tier", "uses_extras").write_parquet(part)
    entry |= {"bytes": part.stat().st_size, "crc32": zlib.crc32(part.read_bytes())}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert ja.mistral.usage(ja.read(folder), prices=PRICES).equals(ja.mistral.usage(logs, prices=PRICES))


def test_costs_come_out_the_same_to_the_last_digit_each_time():
    logs = ja.read(EXTRACT)
    first, *others = (
        ja.mistral.usage(logs, "day", prices=SAMPLES / "mistral" / "prices.csv") for _ in range(5)
    )
    assert first["cost"].sum() > 0 and all(map(first.equals, others))
