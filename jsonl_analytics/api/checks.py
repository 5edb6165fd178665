"""Checks of options that need no data."""

from collections.abc import Sequence
from typing import Any

from jsonl_analytics.api.applying import PathLike, settings_of, takes_options
from jsonl_analytics.comparing.driver import Comparing
from jsonl_analytics.comparing.runs import key_and_baseline
from jsonl_analytics.core.capabilities import Configurable
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import single_files
from jsonl_analytics.exports.write import check_target
from jsonl_analytics.formats.commands import PERIODS
from jsonl_analytics.formats.registry import FORMATS, all_rules
from jsonl_analytics.settings import strings_of
from jsonl_analytics.sources.stores import Location, location
from jsonl_analytics.stats.gates import ValidationRules, allowed_codes

REPORT_ENDINGS = (".html", ".htm", ".md", ".json", ".csv", ".tex")


@takes_options("read")
def check_options(
    *,
    output: PathLike | None = None,
    folder: PathLike | None = None,
    copy: PathLike | None = None,
    rows: PathLike | None = None,
    overwrite: bool = False,
    max_rejected: int | str | None = None,
    allow: str | Sequence[str] = (),
    fail_if_worse: str | Sequence[str] = (),
    holdout: str | float | None = None,
    runs: str | None = None,
    rank_by: str | None = None,
    **options: Any,
) -> None:
    """Refuse a misspelt option, or a target that may not be replaced, before a long read.

    - `output`, `folder`, `copy`, `rows`: the targets of `Report.save`, `export`, `write_jsonl` and `sql`.
    - `overwrite`, `max_rejected`, `allow`, `fail_if_worse`, `holdout`, `runs`, `rank_by` and the options of
      `read`: as in the functions that take them.

    >>> ja.check_options(output="report.html", since="2026-03-01")
    """
    if output is not None:
        check_report_name(location(output))
    if copy is not None:
        single_files.check_copy_target(location(copy), overwrite)
    if rows is not None:
        single_files.check_rows_target(location(rows))
    if folder is not None:
        check_target(location(folder), overwrite)
    if runs is not None and runs.strip() not in PERIODS:
        key_and_baseline(runs)
    ValidationRules(False, max_rejected, allowed_codes(allow, all_rules()))
    settings_of(options, "read")
    # A metric that a format declares is checked by its comparison, and not by another format.
    declared = {name for format in FORMATS.values() for name in Comparing.of(format).compared_values}
    guards = [
        guard for guard in strings_of("fail_if_worse", fail_if_worse) if guard.split(":")[0] not in declared
    ]
    rank_by = None if rank_by in declared else rank_by
    arguments = {"fail_if_worse": guards, "holdout": holdout, "rank_by": rank_by}
    for format in FORMATS.values():
        for name, check in Configurable.of(format).argument_checks.items():
            if arguments.get(name) is not None:
                check(arguments[name])


def check_report_name(file: Location) -> None:
    if file.suffix.lower() not in REPORT_ENDINGS:
        raise UsageError(f"{file}: a report's name must end in .html, .md, .json, .csv or .tex")
