"""Reads a schema and the files that it refers to, and never anything from a network."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from jsonl_analytics import limits
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.formats.custom.schema.proofreading import draft_of, require_sound
from jsonl_analytics.sources.paths import reason
from jsonl_analytics.validation.issues import KeyPath, field_name
from jsonl_analytics.validation.schema import new_validator

_SAFE_IN_AN_ADDRESS = "%/:?#@!$&'()*+,;="


class Documents(NamedTuple):
    """A schema is held at `uri` in `by_uri`, beside each document that it refers to."""

    name: str
    """Messages call the schema this."""
    uri: str
    by_uri: dict[str, Any]
    paths: tuple[Path, ...] = ()

    @property
    def root(self) -> Any:
        return self.by_uri[self.uri]

    def referenced(self) -> dict[str, Any]:
        """Give the other documents, by their addresses from the schema's folder."""
        folder = urljoin(self.uri, ".")
        return {uri.removeprefix(folder): schema for uri, schema in self.by_uri.items() if uri != self.uri}


def documents_of(schema: object) -> Documents:
    """Read a schema from a path, or from a dict, whose references start in the working folder."""
    if isinstance(schema, str | os.PathLike):
        path = Path(schema).expanduser()
        return _with_references(str(path), path.resolve().as_uri(), _read(path), [path])
    if not isinstance(schema, Mapping | bool):
        raise UsageError(f'schema= takes a path, a dict or "infer", and got {type(schema).__name__}')
    try:
        root = json.loads(json.dumps(schema, allow_nan=False), object_pairs_hook=_object_of)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"the schema is not JSON: {error}") from None
    return _with_references("the schema", f"{Path.cwd().as_uri().rstrip('/')}/(schema)", root, [])


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(limits.MAX_SCHEMA_BYTES + 1)
        if len(data) > limits.MAX_SCHEMA_BYTES:
            raise InputError(
                f"{path}: a schema may have at most {limits.MAX_SCHEMA_BYTES >> 20} MiB; is this the data?"
            )
        return json.loads(data, object_pairs_hook=_object_of)
    except OSError as error:
        raise InputError(f"{path}: cannot read the schema: {reason(error)}") from None
    except json.JSONDecodeError as error:
        cause = "it holds several values; is this the data?" if error.msg == "Extra data" else error.msg
        raise InputError(f"{path}:{error.lineno}: the schema is not JSON: {cause}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: a fault in the schema: {error}") from None


def _object_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    for key, value in pairs:
        if key in ("properties", "required") and value != members[key]:
            raise ValueError(f'one object has "{key}" twice, and the first would be ignored')
    # Generators write names such as `Page[int]` into references as they are, which an address does not allow.
    if isinstance(members.get("$ref"), str):
        members["$ref"] = quote(members["$ref"], safe=_SAFE_IN_AN_ADDRESS)
    return members


def _with_references(name: str, uri: str, root: Any, paths: list[Path]) -> Documents:
    """Compile the schema, and keep each file that the library asks for on the way."""
    import jsonschema_rs

    by_uri, refusals = {uri: root}, []

    def retrieve(address: str) -> Any:
        try:
            path = _file_at(address, name, uri, root)
            by_uri[address] = _read(path)
            require_sound(by_uri[address], _shown(path), draft_of(root, name))
        except InputError as error:
            refusals.append(error)  # The library would wrap it in an error of its own.
            raise
        paths.append(path)
        return by_uri[address]

    require_sound(root, name)
    try:
        new_validator(root, base_uri=uri, retriever=retrieve)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        if refusals:
            raise refusals[0] from None
        raise _compile_error(error, name, by_uri) from None
    return Documents(name, uri, by_uri, tuple(paths))


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _file_at(address: str, name: str, uri: str, root: Any) -> Path:
    # A relative reference starts from `$id`, which is often where the schema is published.
    published_at = root.get("$id", root.get("id")) if isinstance(root, dict) else None
    if isinstance(published_at, str) and address.startswith(folder := urljoin(published_at, ".") or uri):
        beside = _local_path(urljoin(uri, address.removeprefix(folder)))
        if beside and beside.is_file():
            return beside
    if path := _local_path(address):
        return path
    raise InputError(
        f"{name}: it refers to {address}, and nothing is fetched; save that file, and refer to it by its path"
    )


def _local_path(address: str) -> Path | None:
    from urllib.request import url2pathname  # Slow to import.

    parts = urlsplit(address)
    is_local = parts.scheme == "file" and not parts.netloc and not unquote(parts.path).startswith("//")
    return Path(url2pathname(parts.path)) if is_local else None


def _compile_error(error: Exception, name: str, by_uri: dict[str, Any]) -> InputError:
    cause, path = str(error).splitlines()[0], tuple(getattr(error, "instance_path", ()))
    where = " or a file that it refers to" if len(by_uri) > 1 else ""
    # For a reference that leads nowhere, the library gives the target and not the place.
    if not path and (target := re.search("'([^']+)'", cause)):
        path = next(_references_to(target[1], next(iter(by_uri.values()))), ())
    if cause.endswith('"regex"'):
        cause += "; write a bracket or a hyphen that stands for itself with a backslash"
    if path:
        where += f" at {field_name(path)}"
    return InputError(f"{name}: a fault in the schema{where}: {cause}")


def _references_to(target: str, value: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    if path[-1:] == ("$ref",) and isinstance(value, str) and value.endswith(target):
        yield path
    elif isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _references_to(target, inner, (*path, step))
