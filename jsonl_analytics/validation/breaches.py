"""The rules that a value breaks, from the errors of `jsonschema-rs`: each at the deepest field at fault."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, structs

Path = tuple[str | int, ...]


class Breach(Struct, frozen=True):
    path: Path
    value: Any
    keyword: str
    rule: Any
    """What the keyword asks: a limit, the types, the key that is missing."""
    place: Path
    """Of the keyword, in the schema."""
    message: str
    """The library's own."""


def breaches_of(errors: Iterable[Any], record: Any) -> list[Breach]:
    """In the order of the record's own keys."""
    return in_order([breach for error in errors for breach in of_error(error, record)], record)


def in_order(found: list[Breach], record: Any) -> list[Breach]:
    if len(found) < 2:
        return found
    by_path: dict[Path, list[Breach]] = {}
    for breach in found:
        by_path.setdefault(breach.path, []).append(breach)
    ordered = []
    for path in sorted(by_path, key=lambda path: list(_positions(record, path))):
        # Once the type is wrong, the other keywords only repeat it.
        ordered += [own for own in by_path[path] if own.keyword == "type"] or by_path[path]
    return ordered


def of_error(error: Any, record: Any) -> list[Breach]:
    kind, path = error.kind, _path_in(record, error.instance_path)
    keyword, rule = kind.name, next(iter(kind.as_dict().values()), None)
    if keyword in ("anyOf", "oneOf") and isinstance(rule, list) and rule and all(rule):
        return of_nearest_branch(path, [breaches_of(branch, record) for branch in rule])
    if keyword == "const":
        keyword, rule = "enum", [rule]
    return [Breach(path, error.instance, keyword, rule, tuple(error.schema_path), error.message)]


def of_nearest_branch(path: Path, branches: list[list[Breach]]) -> list[Breach]:
    """A value fits no branch of a union. Its type, and then a key such as `kind`, say which one was meant."""
    for keyword, depth in (("type", len(path)), ("enum", len(path)), ("enum", len(path) + 1)):
        misses = [_miss(branch, keyword, depth) for branch in branches]
        if depth > len(path) and None in misses:
            # A key with a choice of values is an ordinary one, and may be just misspelt.
            misses = [miss if miss and len(miss.rule) == 1 else None for miss in misses]
        fitting = [branch for branch, miss in zip(branches, misses, strict=True) if miss is None]
        if fitting:
            branches = fitting
        elif len(branches) > 1 and (merged := _merged([miss for miss in misses if miss])):
            return [merged]
    return max(branches, key=lambda branch: (max(len(own.path) for own in branch), -len(branch)))


def _miss(branch: list[Breach], keyword: str, depth: int) -> Breach | None:
    return next((own for own in branch if own.keyword == keyword and len(own.path) == depth), None)


def _merged(misses: list[Breach]) -> Breach | None:
    """One breach with every branch's types or values, if they are all at one field."""
    if len({miss.path for miss in misses}) > 1:
        return None
    allowed = {repr(option): option for miss in misses for option in miss.rule}
    return structs.replace(misses[0], rule=list(allowed.values()))


def _path_in(value: Any, steps: list[str | int]) -> Path:
    """The library gives the key "7" as a number."""
    path: list[str | int] = []
    for step in steps:
        if isinstance(value, dict) and isinstance(step, int):
            step = next((key for key in value if key.isdecimal() and int(key[-20:]) == step), str(step))
        path.append(step)
        value = _inside(value, step)
    return tuple(path)


def _inside(value: Any, step: str | int) -> Any:
    try:
        return value[step]
    except (LookupError, TypeError):
        return None


def _positions(value: Any, path: Path) -> Iterator[int]:
    for step in path:
        if isinstance(step, int):
            yield step
        elif isinstance(value, dict) and step in value:
            yield list(value).index(step)
        value = _inside(value, step)
