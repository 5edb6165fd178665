"""Says where one command was given the same log twice."""

from collections.abc import Iterator, Sequence

from jsonl_analytics.sources.paths import Input
from jsonl_analytics.tables.part import Share
from jsonl_analytics.tables.tables import Tables


def _signed_shares(tables: Tables) -> Iterator[tuple[str, Share]]:
    """One for each reading of a log, after the digest of its text."""
    additions = {share.addition: share for part in tables.parts for share in part.shares}
    for addition, share in additions.items():
        if addition.signature:
            yield addition.signature.whole.digest, share


def _first_and_a_count(notes: list[str]) -> list[str]:
    return [f"{notes[0]} (and so for {len(notes) - 1:,} more)"] if len(notes) > 1 else notes


def with_doubles_noted(tables: Tables, inputs: Sequence[Input]) -> Tables:
    other_names = {source.name: source.other_names for source in inputs if source.other_names}
    first_with: dict[str, Share] = {}
    for run in tables.runs():
        copies = []
        for digest, share in _signed_shares(run):
            if (first := first_with.setdefault(digest, share)) is not share:
                copies.append(f"{share.file} is a copy of {first.file}, so the same log is counted twice")
        origins = dict.fromkeys(part.export or share.origin for part in run.parts for share in part.shares)
        paths = [
            f"{origin} was given twice, the second time as {other_names[origin][0]}, and is read once"
            for origin in origins
            if origin in other_names
        ]
        for note in (*_first_and_a_count(copies), *_first_and_a_count(paths)):
            tables = tables.with_note(run.name, note)
    return tables


def is_same_log(one: Tables, other: Tables) -> bool:
    digests, others = ({digest for digest, _ in _signed_shares(own)} for own in (one, other))
    return bool(digests) and digests == others


def with_sameness_noted(candidate: Tables, baseline: Tables) -> Tables:
    if not is_same_log(candidate, baseline):
        return candidate
    return candidate.with_note(candidate.name, "it is the same log as the baseline, given twice")
