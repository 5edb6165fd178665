"""A whole format: readings of some sensors."""

import polars as pl

from jsonl_analytics.core.declarations import EXTRA, FLOAT, PROVENANCE, STRING, Column, Table
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.quality import quality
from jsonl_analytics.reporting.model import Entry, Reporting, Section
from jsonl_analytics.stats import sums
from jsonl_analytics.validation.rules import Rules


class Toy(Format, Reporting):
    name, title = "toy", "Sensor readings"
    rules = Rules(
        {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "properties": {
                "sensor": {"type": "string", "pattern": r"^\p{Letter}+$"},
                "kelvin": {"type": "number", "minimum": 0},
            },
            "required": ["sensor", "kelvin"],
        }
    )
    columns = {"sensor": Column(STRING, "Its name."), "kelvin": Column(FLOAT, "What it read.")}
    tables = {"readings": Table("One row a reading.", PROVENANCE | columns | {"extra": EXTRA})}

    def report(self, tables, by, has_text):
        def part_sums(part):
            values = {"readings": sums.one(), "kelvin": pl.col("kelvin")}
            return sums.of_part(part["readings"].collect(), [], values)

        total = sums.total(tables.map(part_sums), []).row(0, named=True)
        found = quality(tables, has_text)
        entry = Entry(tables.name, {"mean": total["kelvin"] / total["readings"]}, quality=found)
        return [Section(self.title, [entry], ["mean"], quality=[found])]
