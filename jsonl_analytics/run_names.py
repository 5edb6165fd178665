"""The names of runs: how they are told apart, how they are ordered, and the step that they hold."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

_ENDINGS = re.compile(r"(\.(jsonl|ndjson|jsonlines|json|log|gz|gzip|bz2|xz|zst|zstd))+$", re.IGNORECASE)
_STEP = re.compile(
    r"(?<![a-z])(?P<word>step|checkpoint|ckpt|iteration|iter|epoch|update)s?[-_ =.]?"
    r"(?P<number>\d{1,15}(\.\d+)?)(?P<thousands>k(?![a-z]))?",
    re.IGNORECASE,
)


class Step(NamedTuple):
    series: str
    """The checkpoints of one training run have this rest of the name in common."""
    word: str
    number: float


def distinct_endings(paths: Sequence[tuple[str, ...]]) -> list[str]:
    """Give each path's last part, with as many parts before it as it takes to tell it from the others."""
    names: dict[tuple[str, ...], str] = {}
    for length in range(1, max(map(len, paths)) + 1):
        endings = {path: _joined(path[-length:]) for path in set(paths) - names.keys()}
        uses = Counter(endings.values())
        names |= {path: ending for path, ending in endings.items() if uses[ending] == 1}
    return [names.get(path, _joined(path)) for path in paths]


def _joined(parts: tuple[str, ...]) -> str:
    return "/".join("" if part == "/" else part for part in parts)


def without_endings(name: str) -> str:
    return _ENDINGS.sub("", name) or name


def short_names(names: Sequence[str]) -> list[str]:
    """Drop endings such as `.jsonl.gz`, unless only those tell the names apart."""
    short = [without_endings(name) for name in names]
    return short if len(set(short)) == len(names) else list(names)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Give a sort key by which `step-200` comes before `step-1000`, and `step-500` before `step-2k`."""
    spelt_out = _STEP.sub(_without_thousands, without_endings(name))
    pieces = re.split(r"([0-9]{1,30})", spelt_out.casefold())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name


def _without_thousands(match: re.Match[str]) -> str:
    if not match["thousands"]:
        return match[0]
    return f"{match.string[match.start() : match.start('number')]}{float(match['number']) * 1000:.0f}"


def step_in(name: str) -> Step | None:
    """A number counts only alone or after a word such as `step`, since `3gram` and `seed-2` are no steps."""
    stem = without_endings(name)
    if re.fullmatch(r"[0-9]{1,15}", stem):
        return Step("", "number in the name", int(stem))
    match = _STEP.search(stem)
    if match is None:
        return None
    number = float(match["number"]) * (1000 if match["thousands"] else 1)
    series = (stem[: match.start()] + stem[match.end() :]).strip("-_./ ")
    return Step(series, match["word"].lower(), number)
