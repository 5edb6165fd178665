"""Puts a chunk's tables in their place in the dataset: its file, its lines and what later rules found."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
import polars as pl

from jsonl_analytics.engine.content import Content
from jsonl_analytics.loaders.format import REJECTS, Format, Frames, eager
from jsonl_analytics.loaders.registry import FORMATS


@dataclass(frozen=True)
class Placement:
    format_name: str
    file: str
    name: str
    """Of the run, or of the file in a pooled format."""
    first_record: int
    first_line: int
    export: str | None = None
    """The export that the content comes from. Its lines are final, and its own rules have run."""
    record_shift: int = 0
    """What to add to the content's record numbers."""
    rejected: tuple[int, ...] = ()
    updates: Frames = field(default_factory=dict)
    additions: Frames = field(default_factory=dict)


class PlacedPart:
    def __init__(self, content: Content, placement: Placement, has_rejects: bool) -> None:
        self.name = placement.name
        self._content = content
        self._placement = placement
        self._has_rejects = has_rejects
        self._format: Format = FORMATS[placement.format_name]

    @cached_property
    def _on_demand(self) -> Frames:
        rejected = [record - self._placement.record_shift for record in self._placement.rejected]
        return self._content.on_demand_tables(self._format, rejected)

    def __getitem__(self, name: str) -> pl.LazyFrame:
        place, table = self._placement, self._format.all_tables[name]
        held = self._content.tables.get(name)
        if held is None and table.on_demand and not place.export and (name != "rejects" or self._has_rejects):
            held = self._on_demand[name]
        frame = pl.LazyFrame() if held is None else held.lazy()
        stored = frame.collect_schema()
        if stored:
            changed = (self._column(column, dtype, stored) for column, dtype in table.schema.items())
            frame = frame.with_columns(e for e in changed if e is not None).select(*table.columns)
        else:
            frame = pl.LazyFrame(schema=table.schema)
        if place.rejected and name not in ("issues", "rejects"):
            frame = frame.filter(~pl.col("record").is_in(place.rejected))
        if place.rejected and place.export and name == "rejects":
            frame = pl.concat([frame, self._rejected_since_the_export().lazy()]).sort("record")
        if (update := place.updates.get(name)) is not None:
            frame = frame.update(update.lazy(), on=[key for key in ("record", "position") if key in update])
        if (addition := place.additions.get(name)) is not None:
            frame = pl.concat([frame, addition.lazy()]).sort("record", nulls_last=True, maintain_order=True)
        return frame

    def _rejected_since_the_export(self) -> pl.DataFrame:
        """An export has no source text for the records that it accepted, so they are written anew."""
        assert self._format.as_records
        stored = PlacedPart(self._content, replace(self._placement, rejected=()), has_rejects=False)
        lines = dict(eager(stored[self._format.main].select("record", "line")).rows())
        return REJECTS.frame(
            [
                (record, self._placement.file, lines[record], msgspec.json.encode(row).decode() + "\n", None)
                for record, row in self._format.as_records(stored)
                if record in self._placement.rejected
            ]
        )

    def _column(self, name: str, dtype: pl.DataType, stored: pl.Schema) -> pl.Expr | None:
        """How to get a declared column from the stored ones. None if it is stored as declared."""
        place = self._placement
        if name == self._format.name_column:
            keeps_own = name in stored and not self._format.separate_runs
            return pl.col(name).fill_null(place.name) if keeps_own else pl.lit(place.name).alias(name)
        if name not in stored:
            return pl.lit(place.file if name == "file" else None, dtype).alias(name)
        if shift := {"record": place.record_shift, "line": place.first_line}.get(name):
            return pl.col(name).cast(dtype) + shift
        return None if stored[name] == dtype else pl.col(name).cast(dtype)
