"""What is passed to a comparison, as its runs."""

from collections.abc import Sequence

from jsonl_analytics.api.arguments import Data, dataset_of, flattened, require_format
from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.comparing.runs import Runs, by_file, of_key, of_logs
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.settings import MERGE
from jsonl_analytics.wording import counted

Candidates = Data | Sequence[Data]


def datasets_of(baseline: Data, candidates: Sequence[Candidates], format: str) -> list[Dataset]:
    """The baseline first."""
    datasets = [dataset_of(data, format) for data in (baseline, *flattened(candidates))]
    for dataset in datasets:
        require_format(dataset, format)
        require_records(dataset._as_read)
    return datasets


def runs_of(datasets: list[Dataset], split_by: str | None) -> Runs:
    baseline, *candidates = datasets
    if split_by is not None:
        if candidates:
            raise UsageError("runs= splits one dataset, so it takes no candidates")
        return of_key(baseline._as_read, split_by).prepared()
    if not candidates:
        raise UsageError("give a candidate, or split one file into runs with --runs KEY=BASELINE")
    first, *others = _single_runs(baseline)
    if others:
        raise UsageError(
            f"the baseline holds {counted(len(others) + 1, 'run')}; give one or, if they are shards of one "
            "run, pool them with --merge (merge=True)"
        )
    runs = [run for dataset in candidates for run in _single_runs(dataset)]
    require_records(*runs)
    return of_logs(first, runs).prepared()


def _single_runs(dataset: Dataset) -> list[Tables]:
    tables = dataset._as_read
    if tables.format.has_separate_runs or len(tables.files) == 1 or MERGE in dataset._provenance.settings:
        return tables.runs()
    return by_file(tables)
