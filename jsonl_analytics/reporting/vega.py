"""Draws the model's charts with Altair."""

import os
import re
from dataclasses import replace
from typing import Any

import altair as alt
import polars as pl
import vl_convert

from jsonl_analytics.reporting.model import Chart
from jsonl_analytics.wording import visible

_WIDTH, _LONGEST_LABEL = 400, 30
# Okabe and Ito's palette, which colour-blind readers can tell apart. Dark and light alternate, for print.
_PALETTE = ["#0072b2", "#e69f00", "#222222", "#56b4e9", "#009e73", "#cc79a7", "#d55e00", "#999999"]
_VERDICTS = {
    "better": "#0072b2",
    "worse": "#d55e00",
    "no clear difference": "#777777",
    "too few to tell": "#b3b3b3",
}
_INK = "#333333"
# Each period has Vega's unit of time, and a pattern for its labels.
_PERIODS: dict[str, tuple[Any, str]] = {
    "hour": ("utcyearmonthdatehours", "%d %b %Hh"),
    "day": ("utcyearmonthdate", "%d %b"),
    "month": ("utcyearmonth", "%b %Y"),
    "year": ("utcyear", "%Y"),
}


def to_altair(chart: Chart) -> Any:
    frame = chart.frame.with_columns(_labels(column) for column in chart.frame if column.dtype == pl.String)
    times = pl.col(pl.Date, pl.Datetime, pl.Datetime(time_zone="*"))
    values = frame.with_columns(times.cast(pl.Datetime).dt.strftime("%Y-%m-%dT%H:%M:%SZ")).to_dicts()
    base = alt.Chart(alt.Data(values=values))  # type: ignore[no-untyped-call]
    drawn = _KINDS[chart.kind](base, replace(chart, frame=frame))
    return (
        drawn.properties(
            width=_WIDTH, autosize={"type": "fit-x", "contains": "padding"}, description=chart.title
        )
        .configure(font="Helvetica, Arial, sans-serif", background="white")
        .configure_axis(
            labelFontSize=11,
            titleFontSize=11,
            titleFontWeight="normal",
            titleColor=_INK,
            gridColor="#ececec",
            labelLimit=200,
        )
        .configure_legend(orient="bottom", columns=2, labelFontSize=11, labelLimit=170, offset=10)
        .configure_view(stroke=None)
    )


def to_svg(chart: Chart, prefix: str) -> str:
    svg = vl_convert.vegalite_to_svg(to_altair(chart).to_dict(validate=False), allowed_base_urls=[])
    # Every SVG numbers its ids from the same start, and a page has one set of ids.
    return re.sub(r'( id="|="url\(#)(?=(?:clip|gradient))', rf"\g<1>{prefix}-", svg)


def _labels(texts: pl.Series) -> pl.Series:
    """Make texts short and visible, and keep them distinct."""
    labels: dict[str | None, str] = {}
    long_texts = [text for text in texts.drop_nulls().unique() if len(text) > _LONGEST_LABEL]
    alike = len(os.path.commonprefix(long_texts)) if len(long_texts) > 1 else 0  # noqa: RUF071
    for text in texts.unique(maintain_order=True):
        label = "(none)" if text is None else _short(text if text.strip() else f'"{text}"', alike)
        while label in labels.values():
            label += "′"
        labels[text] = label
    return pl.Series(texts.name, [labels[text] for text in texts], pl.String)


def _short(text: str, alike: int) -> str:
    """Cut the middle out of a long name. Such names often share their first `alike` characters."""
    half = _LONGEST_LABEL // 2
    if len(text) <= _LONGEST_LABEL:
        return visible(text)
    if alike > half:
        text = "…" + text[min(alike - 4, len(text) - _LONGEST_LABEL + 1) :]
    return visible(text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}")


def _order(chart: Chart, column: str) -> list[Any]:
    return chart.frame[column].unique(maintain_order=True).to_list()


def _series(chart: Chart) -> list[Any]:
    return _order(chart, "series") if "series" in chart.frame else []


def _colour(chart: Chart, always: bool = False) -> Any:
    series = _series(chart)
    if not series or (len(series) == 1 and not always):
        return alt.value(_PALETTE[0])
    colours = [_VERDICTS[name] for name in series] if set(series) <= _VERDICTS.keys() else _PALETTE
    return alt.Color("series:N", title=None, scale=alt.Scale(domain=series, range=colours))


def _marks(chart: Chart, channel: str) -> dict[str, Any]:
    """Give each series a `shape` or a `strokeDash`, so that they stay apart in print."""
    series = _series(chart)
    if len(series) < 2:
        return {}
    return {channel: {"field": "series", "type": "nominal", "title": None, "scale": {"domain": series}}}


def _value(channel: Any, chart: Chart, **options: Any) -> Any:
    """Put the values on `alt.X` or `alt.Y`, with an axis that suits them."""
    values = chart.frame["value"]
    if chart.is_share:
        axis = alt.Axis(format="~%", tickCount=5)
    elif values.dtype.is_integer():
        axis = alt.Axis(format=",d", tickCount=5, tickMinStep=1, labelOverlap=True)
    else:
        largest = max(values.drop_nulls().abs(), default=1)
        is_ordinary = largest == 0 or 1e-6 < largest < 1e9
        axis = alt.Axis(format=",~f" if is_ordinary else "~g", tickCount=5, labelOverlap=True)
    return channel("value:Q", title=chart.value_title, axis=axis, **options)


def _sparse_axis(**options: Any) -> Any:
    return alt.Axis(grid=False, tickCount=5, labelOverlap=True, labelSeparation=8, **options)


def _rows(chart: Chart) -> tuple[dict[str, Any], int]:
    """Give the channels and the height for a row a key, with a lane in it for each series."""
    keys, series = _order(chart, "key"), _series(chart)
    lanes = len(series) if series and len(keys) < chart.frame.height else 1
    axis = alt.Axis(ticks=False, domain=False, labelPadding=6)
    channels: dict[str, Any] = {"y": alt.Y("key:N", title=None, sort=keys, axis=axis)}
    if lanes > 1:
        channels["yOffset"] = alt.YOffset("series:N", sort=series)
    gap = 11 if len(keys) <= 20 else 5
    return channels, max(len(keys) * (gap + 9 * lanes), 60)


def _bars(base: Any, chart: Chart) -> Any:
    channels, height = _rows(chart)
    drawn = base.mark_bar().encode(x=_value(alt.X, chart), color=_colour(chart), **channels)
    if "low" in chart.frame:
        drawn += base.mark_rule(color=_INK).encode(x="low:Q", x2="high:Q", **channels)
    return drawn.properties(height=height)


def _intervals(base: Any, chart: Chart) -> Any:
    channels, height = _rows(chart)
    channels["color"] = _colour(chart, always=chart.reference is not None)
    value = _value(alt.X, chart, scale=alt.Scale(zero=False, padding=8))
    drawn = base.mark_point(filled=True, size=55, opacity=1).encode(
        x=value, **channels, **_marks(chart, "shape")
    )
    if "low" in chart.frame:
        drawn += base.mark_rule(strokeWidth=2).encode(x="low:Q", x2="high:Q", **channels)
    if chart.reference is not None:
        drawn += base.mark_rule(color=_INK, strokeDash=[3, 3]).encode(x=alt.datum(chart.reference))
    return drawn.properties(height=height)


def _lines(base: Any, chart: Chart) -> Any:
    """Draw lines. A curve also has a band for its intervals, on an axis that need not reach zero."""
    if chart.kind == "curve":
        axis, value = _sparse_axis(format=",~f"), _value(alt.Y, chart, scale=alt.Scale(zero=False))
    else:
        axis, value = alt.Axis(grid=False, tickMinStep=1), _value(alt.Y, chart)
    key = alt.X("key:Q", title=chart.key_title, scale=alt.Scale(zero=False, nice=False), axis=axis)
    base, marks = base.encode(x=key, color=_colour(chart)), _marks(chart, "strokeDash")
    drawn = base.mark_line(point=chart.frame["key"].n_unique() <= 25 and not marks).encode(y=value, **marks)
    if "low" in chart.frame:
        low = alt.Y("low:Q", title=chart.value_title)
        drawn += base.mark_errorband(opacity=0.15).encode(y=low, y2="high:Q")
    return drawn.properties(height=200)


def _stacks(base: Any, chart: Chart) -> Any:
    """Draw stacked bars over time. `key_title` starts with the period of a bar."""
    unit, pattern = _PERIODS[chart.key_title.split()[0]]
    time = alt.X(
        "key:T", timeUnit=unit, title=chart.key_title, axis=_sparse_axis(format=pattern, labelAngle=0)
    )
    bars = base.mark_bar(stroke="white", strokeWidth=0.5)
    return bars.encode(x=time, y=_value(alt.Y, chart), color=_colour(chart, always=True)).properties(
        height=200
    )


def _heat(base: Any, chart: Chart) -> Any:
    """Draw a heat map, with `key` down the side and `series` across."""
    keys = _order(chart, "key")
    side, foot = alt.Axis(ticks=False, domain=False), alt.Axis(labelAngle=-40, ticks=False, domain=False)
    cells = base.encode(
        y=alt.Y("key:N", title=chart.key_title, sort=keys, axis=side),
        x=alt.X("series:N", title=chart.value_title, sort=_series(chart), axis=foot),
    )
    most = max(chart.frame["value"].to_list()) or 1
    fill = alt.Color("value:Q", legend=None, scale=alt.Scale(domain=[0, most], range=["#f3f7fb", "#005a8f"]))
    ink = alt.when(alt.datum.value > most * 0.6).then(alt.value("white")).otherwise(alt.value(_INK))
    drawn = cells.mark_rect(stroke="white").encode(color=fill)
    drawn += cells.mark_text().encode(text="value:Q", color=ink)
    return drawn.properties(height=28 * len(keys))


def _histogram(base: Any, chart: Chart) -> Any:
    if chart.frame["key"].dtype.is_temporal():
        field, scale = "key:T", alt.Scale(type="utc")
    else:
        field, scale = "key:Q", alt.Scale(zero=False)
    start = alt.X(field, title=chart.key_title or None, axis=_sparse_axis(), scale=scale)
    bins = base.mark_rect(color=_PALETTE[0], stroke="white", strokeWidth=0.5)
    return bins.encode(x=start, x2="end", y=_value(alt.Y, chart), y2=alt.datum(0)).properties(height=140)


def _waterfall(base: Any, chart: Chart) -> Any:
    channels, height = _rows(chart)
    scale = alt.Scale(
        domain=["total", "more", "less"], range=[_PALETTE[-1], _VERDICTS["worse"], _VERDICTS["better"]]
    )
    colour = alt.Color("series:N", title=None, scale=scale, legend=alt.Legend(columns=3))
    bars = base.mark_bar().encode(x=_value(alt.X, chart), x2="low:Q", color=colour, **channels)
    ends = base.mark_tick(color=_INK, thickness=1).encode(x="value:Q", **channels)
    return (bars + ends).properties(height=height + 40)


_KINDS = {
    "waterfall": _waterfall,
    "bars": _bars,
    "lines": _lines,
    "curve": _lines,
    "stacks": _stacks,
    "heat": _heat,
    "intervals": _intervals,
    "histogram": _histogram,
}
