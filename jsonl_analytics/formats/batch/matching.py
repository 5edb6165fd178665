"""Which input line each result belongs to. Each folder is matched on its own."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import polars as pl

from jsonl_analytics.errors import InputError
from jsonl_analytics.frames import positions_in

_ROLE = re.compile(
    r"(?<![a-z])(in|out|(input|output|request|response|result|error)s?|batch|jsonl?|gz)(?![a-z])"
)
# A job may have millions of lines, so what is held for each is as narrow as it goes.
NUMBER = pl.UInt32
Lines = dict[str, pl.DataFrame]
"""By file: `record`, and `key`, which is the hash of the `custom_id`."""


def _job_of(file: str) -> str:
    """What its name has beside the words that say whether it is an input or an output."""
    return " ".join(re.findall(r"[^\W_]+", _ROLE.sub(" ", PurePosixPath(file).name.lower())))


def by_folder(lines: Lines) -> dict[PurePosixPath, Lines]:
    folders: dict[PurePosixPath, Lines] = {}
    for file, rows in lines.items():
        folders.setdefault(PurePosixPath(file).parent, {})[file] = rows
    return folders


def claims(inputs: Lines, results: Lines) -> Iterator[pl.DataFrame]:
    """In one folder: each result that has an input line, with that line as its `destination`."""
    files = list(inputs)
    lines = pl.concat(
        rows.select("key", destination="record", input=pl.lit(at, pl.UInt32))
        for at, rows in enumerate(inputs.values())
    ).sort("key")
    is_shared = (lines["key"] == lines["key"].shift(-1)).fill_null(False)
    jobs = [_job_of(file) for file in files]
    for file, rows in results.items():
        namesakes = [at for at, job in enumerate(jobs) if job == _job_of(file)]
        at = positions_in(lines["key"], rows["key"])
        found = _beside(rows, lines, at)
        if is_shared.gather(at).any():
            if len(namesakes) != 1:
                raise _cannot_be_paired(file, files, lines.filter(pl.col("key").is_in(rows["key"].implode())))
            own = lines.filter(input=namesakes[0])
            found = _beside(rows, own, positions_in(own["key"], rows["key"]))
        yield found.select(
            "record", "destination", "has_failed", "size", is_named=pl.col("input").is_in(namesakes)
        )


def _beside(results: pl.DataFrame, lines: pl.DataFrame, at: pl.Series) -> pl.DataFrame:
    return results.filter(at.is_not_null()).hstack(lines.drop("key")[at.drop_nulls()])


def _cannot_be_paired(file: str, inputs: list[str], lines: pl.DataFrame) -> InputError:
    sharing = lines.filter(pl.col("key").is_duplicated())["input"].unique().sort()
    first, second = (PurePosixPath(inputs[at]).name for at in sharing[:2])
    return InputError(
        f"{file}: its results cannot be paired, as {first} and {second} share custom_ids; put each job in a "
        "folder of its own, or name its files alike, as in a_input.jsonl and a_output.jsonl"
    )
