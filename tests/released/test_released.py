"""What was released still holds. Additions pass, and any loss or changed value fails.

A pin is never changed. A result that has been corrected since is listed in `CORRECTED`, with the reason.
"""

import inspect
import json

import pytest
from observations import OBSERVERS, PINS, observe, public_members

# By the pin's name and the start of the value's path.
CORRECTED = {
    "report-merged/json/datasets/0/tables/by_length/columns/fingerprint/digest": (
        "Under --no-text, a group's fingerprint is salted, as it could confirm a guess at the group's text."
    ),
    "report-merged/json/datasets/0/tables/by_length/columns/entropy_fingerprint/digest": (
        "Likewise the fingerprint of a group's scored tokens."
    ),
    **{
        path.format(key): "Zeros and ones get McNemar's exact test, as the t test's p-values were too low."
        for key in ("low", "high", "p_value", "p_adjusted")
        for path in (
            "compare-custom/json/candidates/0/metrics/result__correct/{}",
            "compare-custom/json/candidates/1/metrics/result__correct/{}",
            "compare-custom/json/tables/by_task/columns/{}/",
            "later_analyses/custom.compare/columns/{}/0",
        )
    },
    **{
        f"signatures/jsonl_analytics.custom.{function}/on/default": "With `item`, `on` is optional."
        for function in ("compare", "leaderboard")
    },
}


def pinned(name):
    """By each release that had it."""
    paths = [folder / f"{name}.json" for folder in PINS]
    return [json.loads(path.read_bytes()) for path in paths if path.exists()]


def losses(old, new, path=""):
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key in new:
                yield from losses(old[key], new[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for at, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, f"{path}/{at}")
    elif type(old) is not type(new) or new != (pytest.approx(old, rel=1e-9) if type(old) is float else old):
        yield f"{path} was {old!r} and is {new!r}"


@pytest.mark.parametrize("name", OBSERVERS)
def test_nothing_released_is_lost(name):
    releases, now = pinned(name), observe(name)
    changes = [loss for release in releases for loss in losses(release, now, name)]
    assert releases and [loss for loss in changes if not loss.startswith(tuple(CORRECTED))] == []


def test_a_new_parameter_is_optional():
    members = public_members()
    for name, released in (item for release in pinned("signatures") for item in release.items()):
        if inspect.isfunction(members[name]):
            for own in inspect.signature(members[name]).parameters.values():
                assert own.name in released or own.default is not own.empty, f"{name}: {own.name}"


@pytest.mark.parametrize(
    ("new", "count"),
    [({"a": [1.0], "b": 2}, 0), ({}, 1), ({"a": [1.001]}, 1), ({"a": [1]}, 1), ({"a": [1.0, 2.0]}, 1)],
)
def test_only_additions_pass(new, count):
    assert len(list(losses({"a": [1.0]}, new))) == count
