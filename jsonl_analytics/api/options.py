"""Checks of options that need no data."""

from collections.abc import Sequence
from pathlib import Path

from jsonl_analytics.api.provenance import PathLike
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports.write import check_target
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.stats.gates import allowed_codes
from jsonl_analytics.stats.validation_gate import ValidationRules

REPORT_ENDINGS = (".html", ".htm", ".md", ".json")


def check_options(
    *,
    output: PathLike | None = None,
    folder: PathLike | None = None,
    overwrite: bool = False,
    max_rejected: int | str | None = None,
    allow: str | Sequence[str] = (),
    select: Sequence[str] = (),
    fail_if_worse: str | Sequence[str] = (),
) -> None:
    """Raise now what these options would raise after a long read.

    `output` is the file for `Report.save`, and `folder` the one for `export`.
    """
    if output is not None and Path(output).suffix.lower() not in REPORT_ENDINGS:
        raise UsageError(f"{output}: a report's name must end in .html, .md or .json")
    if folder is not None:
        check_target(Path(folder), overwrite)
    ValidationRules(False, max_rejected, allowed_codes(allow, FORMATS.values()))
    for format in FORMATS.values():
        format.check_option("select", select)
        format.check_option("fail_if_worse", fail_if_worse)
