"""Draws the model's charts with Altair."""

import os
import re
from typing import Any

import altair as alt
import polars as pl
import vl_convert

from jsonl_analytics.reporting.model import Chart
from jsonl_analytics.wording import visible

WIDTH, _LONGEST_LABEL = 400, 30
# Okabe and Ito's palette, which colour-blind readers can tell apart. Dark and light alternate, for print.
PALETTE = ["#0072b2", "#e69f00", "#222222", "#56b4e9", "#009e73", "#cc79a7", "#d55e00", "#999999"]
_VERDICTS = {
    "better": "#0072b2",
    "worse": "#d55e00",
    "no clear difference": "#777777",
    "too few to tell": "#b3b3b3",
}
_INK = "#333333"


def to_altair(chart: Chart) -> Any:
    frame = chart.frame.with_columns(_labels(column) for column in chart.frame if column.dtype == pl.String)
    times = pl.col(pl.Date, pl.Datetime, pl.Datetime(time_zone="*"))
    values = frame.with_columns(times.cast(pl.Datetime).dt.strftime("%Y-%m-%dT%H:%M:%SZ")).to_dicts()
    base = alt.Chart(alt.Data(values=values))  # type: ignore[no-untyped-call]
    drawn = _KINDS[chart.kind](base, chart, frame)
    return (
        drawn.properties(
            width=WIDTH, autosize={"type": "fit-x", "contains": "padding"}, description=chart.title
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
    """Short and visible, and still distinct."""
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
    """Long names often start alike, for `alike` characters, and differ at their end. So the middle goes."""
    half = _LONGEST_LABEL // 2
    if len(text) <= _LONGEST_LABEL:
        return visible(text)
    if alike > half:
        text = "…" + text[min(alike - 4, len(text) - _LONGEST_LABEL + 1) :]
    return visible(text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}")


def _order(frame: pl.DataFrame, column: str) -> list[Any]:
    return frame[column].unique(maintain_order=True).to_list()


def _colour(frame: pl.DataFrame, always: bool = False) -> Any:
    if "series" not in frame or (frame["series"].n_unique() == 1 and not always):
        return alt.value(PALETTE[0])
    series = _order(frame, "series")
    colours = [_VERDICTS[name] for name in series] if set(series) <= _VERDICTS.keys() else PALETTE
    return alt.Color("series:N", title=None, scale=alt.Scale(domain=series, range=colours))


def _marks(frame: pl.DataFrame, channel: str) -> dict[str, Any]:
    """A `shape` or a `strokeDash` for each series, so that they stay apart in print."""
    if "series" not in frame or frame["series"].n_unique() == 1:
        return {}
    return {
        channel: {
            "field": "series",
            "type": "nominal",
            "title": None,
            "scale": {"domain": _order(frame, "series")},
        }
    }


def _value_axis(chart: Chart, frame: pl.DataFrame) -> Any:
    if chart.is_share:
        return alt.Axis(format="~%", tickCount=5)
    if frame["value"].dtype.is_integer():
        return alt.Axis(format=",d", tickCount=5, tickMinStep=1, labelOverlap=True)
    largest = max(frame["value"].drop_nulls().abs(), default=1)
    is_ordinary = largest == 0 or 1e-6 < largest < 1e9
    return alt.Axis(format=",~f" if is_ordinary else "~g", tickCount=5, labelOverlap=True)


def _rows(frame: pl.DataFrame) -> tuple[dict[str, Any], int]:
    """A row for each key, with a lane in it for each series, and the height that takes."""
    lanes = frame["series"].n_unique() if "series" in frame and frame["key"].is_duplicated().any() else 1
    channels: dict[str, Any] = {
        "y": alt.Y(
            "key:N",
            title=None,
            sort=_order(frame, "key"),
            axis=alt.Axis(ticks=False, domain=False, labelPadding=6),
        )
    }
    if lanes > 1:
        channels["yOffset"] = alt.YOffset("series:N", sort=_order(frame, "series"))
    keys = frame["key"].n_unique()
    gap = 11 if keys <= 20 else 5
    return channels, max(keys * (gap + 9 * lanes), 60)


def _bars(base: Any, chart: Chart, frame: pl.DataFrame) -> Any:
    channels, height = _rows(frame)
    value = alt.X("value:Q", title=chart.value_title, axis=_value_axis(chart, frame))
    drawn = base.mark_bar().encode(x=value, color=_colour(frame), **channels)
    if "low" in frame:
        drawn += base.mark_rule(color=_INK).encode(x="low:Q", x2="high:Q", **channels)
    return drawn.properties(height=height)


def _intervals(base: Any, chart: Chart, frame: pl.DataFrame) -> Any:
    channels, height = _rows(frame)
    channels["color"] = _colour(frame, always=chart.reference is not None)
    value = alt.X(
        "value:Q",
        title=chart.value_title,
        axis=_value_axis(chart, frame),
        scale=alt.Scale(zero=False, padding=8),
    )
    drawn = base.mark_point(filled=True, size=55, opacity=1).encode(
        x=value, **channels, **_marks(frame, "shape")
    )
    if "low" in frame:
        drawn += base.mark_rule(strokeWidth=2).encode(x="low:Q", x2="high:Q", **channels)
    if chart.reference is not None:
        drawn += base.mark_rule(color=_INK, strokeDash=[3, 3]).encode(x=alt.datum(chart.reference))
    return drawn.properties(height=height)


def _lines(base: Any, chart: Chart, frame: pl.DataFrame) -> Any:
    axis = alt.Axis(grid=False, tickMinStep=1)
    marks = _marks(frame, "strokeDash")
    return base.mark_line(point=frame["key"].n_unique() <= 25 and not marks).encode(
        x=alt.X("key:Q", title=chart.key_title, scale=alt.Scale(zero=False, nice=False), axis=axis),
        y=alt.Y("value:Q", title=chart.value_title, axis=_value_axis(chart, frame)),
        color=_colour(frame),
        **marks,
    ).properties(height=200)  # fmt: skip


def _curve(base: Any, chart: Chart, frame: pl.DataFrame) -> Any:
    """Lines with a band for their intervals, on an axis that need not reach zero."""
    axis = alt.Axis(grid=False, tickCount=5, format=",~f", labelOverlap=True, labelSeparation=8)
    base = base.encode(
        x=alt.X("key:Q", title=chart.key_title, scale=alt.Scale(zero=False, nice=False), axis=axis),
        color=_colour(frame),
    )
    value = alt.Y(
        "value:Q", title=chart.value_title, axis=_value_axis(chart, frame), scale=alt.Scale(zero=False)
    )
    marks = _marks(frame, "strokeDash")
    drawn = base.mark_line(point=frame["key"].n_unique() <= 25 and not marks).encode(y=value, **marks)
    if "low" in frame:
        drawn += base.mark_errorband(opacity=0.15).encode(
            y=alt.Y("low:Q", title=chart.value_title), y2="high:Q"
        )
    return drawn.properties(height=200)


def _stacks(base: Any, chart: Chart, frame: pl.DataFrame) -> Any:
    """Over time. `key_title` starts with the unit of a bar."""
    units: dict[str, tuple[Any, str]] = {
        "hour": ("utcyearmonthdatehours", "%d %b %Hh"),
        "day": ("utcyearmonthdate", "%d %b"),
        "month": ("utcyearmonth", "%b %Y"),
        "year": ("utcyear", "%Y"),
    }
    unit, pattern = units[chart.key_title.split()[0]]
    axis = alt.Axis(
        format=pattern, tickCount=5, grid=False, labelAngle=0, labelOverlap=True, labelSeparation=8
    )
    return base.mark_bar(stroke="white", strokeWidth=0.5).encode(
        x=alt.X("key:T", timeUnit=unit, title=chart.key_title, axis=axis),
        y=alt.Y("value:Q", title=chart.value_title, axis=_value_axis(chart, frame)),
        color=_colour(frame, always=True),
    ).properties(height=200)  # fmt: skip


def _heat(base: Any, chart: Chart, frame: pl.DataFrame) -> Any:
    """`key` down the side and `series` across."""
    cells = base.encode(
        y=alt.Y(
            "key:N",
            title=chart.key_title,
            sort=_order(frame, "key"),
            axis=alt.Axis(ticks=False, domain=False),
        ),
        x=alt.X(
            "series:N",
            title=chart.value_title,
            sort=_order(frame, "series"),
            axis=alt.Axis(labelAngle=-40, ticks=False, domain=False),
        ),
    )
    most = max(frame["value"].to_list()) or 1
    fill = alt.Color("value:Q", legend=None, scale=alt.Scale(domain=[0, most], range=["#f3f7fb", "#005a8f"]))
    ink = alt.when(alt.datum.value > most * 0.6).then(alt.value("white")).otherwise(alt.value(_INK))
    drawn = cells.mark_rect(stroke="white").encode(color=fill) + cells.mark_text().encode(
        text="value:Q", color=ink
    )
    return drawn.properties(height=28 * frame["key"].n_unique())


def _histogram(base: Any, chart: Chart, frame: pl.DataFrame) -> Any:
    axis = alt.Axis(grid=False, tickCount=5, labelOverlap=True, labelSeparation=8)
    if frame["key"].dtype.is_temporal():
        start = alt.X("key:T", title=chart.key_title or None, axis=axis, scale=alt.Scale(type="utc"))
    else:
        start = alt.X("key:Q", title=chart.key_title or None, axis=axis, scale=alt.Scale(zero=False))
    return base.mark_rect(color=PALETTE[0], stroke="white", strokeWidth=0.5).encode(
        x=start,
        x2="end",
        y=alt.Y("value:Q", title=chart.value_title, axis=_value_axis(chart, frame)),
        y2=alt.datum(0),
    ).properties(height=140)  # fmt: skip


_KINDS = {
    "bars": _bars,
    "lines": _lines,
    "curve": _curve,
    "stacks": _stacks,
    "heat": _heat,
    "intervals": _intervals,
    "histogram": _histogram,
}
