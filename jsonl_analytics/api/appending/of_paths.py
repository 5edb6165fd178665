"""Appends logs that have not been read yet."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import date
from pathlib import Path
from typing import Any

from jsonl_analytics.api import schemas
from jsonl_analytics.api.appending.steps import Appended, Workers, append_logs
from jsonl_analytics.api.applying import facts_given
from jsonl_analytics.api.files import Progress, runner_for
from jsonl_analytics.api.inputs import Readable, inputs_of
from jsonl_analytics.api.options import check_options
from jsonl_analytics.api.provenance import FactTable, PathLike, PriceTable, Reading
from jsonl_analytics.api.schemas import SchemaLike
from jsonl_analytics.formats.registry import FORMATS, known_format
from jsonl_analytics.stats.gates import strings_of


def append(
    *paths: Readable,
    folder: PathLike,
    format: str | None = None,
    merge: bool = False,
    select: str | Sequence[str] = (),
    drop_repeats: bool = False,
    where: str | Sequence[str] = (),
    join: FactTable | Sequence[FactTable] = None,
    schema: SchemaLike = None,
    since: str | date | None = None,
    until: str | date | None = None,
    model: str | Sequence[str] = (),
    tz: str | None = None,
    prices: PriceTable = None,
    executor: Any = None,
    processes: bool = False,
    progress: Progress | None = None,
) -> Appended:
    """Add to an export whatever it lacks of these logs, and decode nothing else. It is made if there is none.

    The options are as in `read_all` and `export`. Those that the export stores are used, and others refused.
    New `prices`, or a newer table to `join`, hold for the stored rows too.
    """
    check_options(select=strings_of("select", select), since=since, until=until, tz=tz)
    own_format = None if schema is None or schema == schemas.INFER else schemas.format_for(schema)
    formats = [own_format] if own_format else list(FORMATS.values())
    options = {
        "merge": merge,
        "select": strings_of("select", select),
        "drop_repeats": drop_repeats,
        "tz": tz,
        "since": since,
        "until": until,
        "model": strings_of("model", model),
        "join": facts_given(join, formats),
        "where": strings_of("where", where),
    }
    given = {name: value for name, value in options.items() if value}
    if own_format or schema:
        given["schema"] = schemas.in_words(schema)
    reading = Reading(
        inputs_of(paths, formats, schema is not None), known_format(format), own_format or schema
    )
    with ExitStack() as while_reading:
        runner = runner_for(executor, processes, list(reading.inputs), while_reading)
        with closing(runner):
            return append_logs(reading, given, prices, Path(folder), Workers(runner, while_reading, progress))
