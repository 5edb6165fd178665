"""Hands the datasets and the arguments of a comparison to their format."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from jsonl_analytics.api.applying import takes_options
from jsonl_analytics.api.arguments import Data, dataset_of, flattened, require_format
from jsonl_analytics.api.dataset import Dataset, with_keywords
from jsonl_analytics.api.reports import Report
from jsonl_analytics.comparing import driver
from jsonl_analytics.comparing.driver import Comparing
from jsonl_analytics.comparing.method import Method, Request
from jsonl_analytics.comparing.runs import ComparedDataset
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.formats import commands
from jsonl_analytics.formats.registry import FORMATS, all_rules
from jsonl_analytics.query.grouping import By
from jsonl_analytics.settings import MERGE, strings_of
from jsonl_analytics.stats.gates import allowed_codes

Candidates = Data | Sequence[Data]
Names = str | Sequence[str]


@takes_options("compare")
def compare(
    baseline: Data,
    candidates: Candidates = (),
    *,
    on: Names = (),
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    common: bool = False,
    text: bool = True,
    fail_if_worse: Names = (),
    allow: Names = (),
    by: By = None,
    runs: str | None = None,
    rank_by: str | None = None,
    **options: Any,
) -> Report:
    """Return the report of the `compare` command, for datasets of any one format.

    - `baseline`: the dataset or frame to beat. `candidates` is another, or a list; each may hold many runs.
    - `runs`: `"KEY=BASELINE"` splits the baseline dataset into runs. For API calls it is `day`, `week` or
      `month`.
    - `on`: the keys that pair records under a schema. `item`, `macro` and `pass_at` are as in
      `ja.custom.metrics`.
    - `common`: compares what the runs share, where they would otherwise be refused for differing.
    - `by`: adds the difference within each group. `rank_by` is the metric that ranks the runs.
    - `lower_is_better`, `higher_is_better`: give the direction of metrics.
    - `fail_if_worse`: `METRIC` or `METRIC:TOLERANCE`, which sets `passed`. `allow` names warnings that it
      accepts.
    - `text`: if false, users' text is left out. `prices` is a price table.

    >>> baseline = ja.read("data/samples/lmchallenge/2gram.we.jsonl.gz")
    >>> candidate = ja.read("data/samples/lmchallenge/3gram.we.jsonl.gz")
    >>> ja.compare(baseline, candidate, fail_if_worse="entropy").passed
    True
    """
    request = request_of(
        on=on,
        lower_is_better=lower_is_better,
        higher_is_better=higher_is_better,
        common=common,
        text=text,
        fail_if_worse=fail_if_worse,
        allow=allow,
        by=by,
        runs=runs,
        rank_by=rank_by,
    )
    first, listed = dataset_of(baseline), flattened([candidates])
    format, has_keys = first._as_read.format, bool(on or lower_is_better or higher_is_better)
    if not isinstance(format, Comparing) or (has_keys and not format.takes_keys):
        # This refuses, and says what is needed.
        require_format(first, (commands.COMPARED_BY_KEYS if has_keys else commands.COMPARED)[0])
    comparing = Comparing.of(format)
    comparing.check_comparison(request, len(listed))
    distinct = list({id(data): data for data in listed}.values())
    kind = comparing.compared_as or format.name
    first, *others = with_keywords(
        [first, *(dataset_of(data, kind) for data in distinct)], options, "compare"
    )
    return report_of(kind, first, others, request)


def request_of(*, text: bool = True, allow: Names = (), **arguments: Any) -> Request:
    """Make a request from keywords of `compare`, where one string may stand for a list."""
    codes = allowed_codes(allow, all_rules())
    for name in ("lower_is_better", "higher_is_better", "on", "fail_if_worse"):
        arguments[name] = strings_of(name, arguments.get(name))
    return Request(has_text=text, allow=codes, **arguments)


def report_of(format: str, baseline: Data, candidates: Sequence[Candidates], request: Request) -> Report:
    datasets = _datasets(format, baseline, candidates)
    document = Comparing.of(FORMATS[format]).compare(_inputs(datasets), request)
    return Report(document, datasets, request.has_text)


def leaderboard_of(
    format: str, baseline: Data, candidates: Sequence[Candidates], request: Request
) -> pl.DataFrame:
    return driver.leaderboard(method_of(format, baseline, candidates, request))


def method_of(format: str, baseline: Data, candidates: Sequence[Candidates], request: Request) -> Method[Any]:
    return Comparing.of(FORMATS[format]).comparison_method(inputs_of(format, baseline, candidates), request)


def inputs_of(
    format: str, baseline: Data, candidates: Sequence[Candidates], **options: Any
) -> list[ComparedDataset]:
    return _inputs(with_keywords(_datasets(format, baseline, candidates), options, "compare"))


def _datasets(format: str, baseline: Data, candidates: Sequence[Candidates]) -> list[Dataset]:
    datasets = [dataset_of(data, format) for data in (baseline, *flattened(candidates))]
    for dataset in datasets:
        require_format(dataset, format)
        require_records(dataset._as_read)
    return datasets


def _inputs(datasets: list[Dataset]) -> list[ComparedDataset]:
    return [ComparedDataset(dataset._as_read, MERGE in dataset._provenance.settings) for dataset in datasets]
