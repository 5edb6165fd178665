"""A whole format: readings of some sensors."""

import polars as pl

from jsonl_analytics.comparing.driver import Comparing
from jsonl_analytics.core.capabilities import Configurable, Effect
from jsonl_analytics.core.declarations import EXTRA, FLOAT, INT, PROVENANCE, STRING, Column, Table
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.quality import quality
from jsonl_analytics.query.where import filtered
from jsonl_analytics.reporting.model import Entry, Reporting, Section
from jsonl_analytics.settings import Option
from jsonl_analytics.stats import sums
from jsonl_analytics.validation.rules import Rules

ABOVE = Option[int](
    "above", "a least temperature", "Only readings above this.", value_type=int, metavar="KELVIN"
)


def only_above(tables, kelvin):
    return filtered(tables, pl.col("kelvin") > kelvin, f"--above {kelvin}", "no temperature")


class Toy(Format, Reporting, Configurable, Comparing):
    name, title = "toy", "Sensor readings"
    rules = Rules(
        {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "properties": {
                "sensor": {"type": "string", "pattern": r"^\p{Letter}+$"},
                "minute": {"type": "integer"},
                "kelvin": {"type": "number", "minimum": 0},
            },
            "required": ["sensor", "kelvin"],
        }
    )
    columns = {
        "sensor": Column(STRING, "Its name."),
        "minute": Column(INT, "When it read."),
        "kelvin": Column(FLOAT, "What it read."),
    }
    tables = {"readings": Table("One row a reading.", PROVENANCE | columns | {"extra": EXTRA})}
    effects = {ABOVE: Effect(only_above)}
    pairing_keys = ("sensor", "minute")
    compared_values = {"kelvin": -1}

    def report(self, tables, by, has_text):
        def part_sums(part):
            values = {"readings": sums.one(), "kelvin": pl.col("kelvin")}
            return sums.of_part(part["readings"].collect(), [], values)

        total = sums.total(tables.map(part_sums), []).row(0, named=True)
        data_quality = quality(tables, has_text)
        entry = Entry(tables.name, {"mean": total["kelvin"] / total["readings"]}, quality=data_quality)
        return [Section(self.title, [entry], ["mean"], quality=[data_quality])]
