"""Reads a schema and the files that it refers to, and never anything from a network."""

import json
import os
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.sources.paths import reason
from jsonl_analytics.validation.breaches import Breach, breaches_of
from jsonl_analytics.validation.explanations import explained
from jsonl_analytics.validation.issues import field_name
from jsonl_analytics.validation.schema import Checker, Schema

_DEFAULT_DRAFT = "https://json-schema.org/draft/2020-12/schema"
_OLDER_DRAFTS = ("http://json-schema.org/draft-07/schema#", "http://json-schema.org/draft-04/schema#")
_MAX_BYTES = 64 << 20


class Documents(NamedTuple):
    name: str
    """As messages show it."""
    uri: str
    by_uri: dict[str, Any]
    """The schema, and each document that it refers to."""
    paths: tuple[Path, ...] = ()

    @property
    def root(self) -> Any:
        return self.by_uri[self.uri]

    @property
    def draft(self) -> str:
        return _draft_of(self.root)

    def referenced(self) -> dict[str, Any]:
        """By their addresses from the schema's own folder."""
        folder = urljoin(self.uri, ".")
        return {uri.removeprefix(folder): own for uri, own in self.by_uri.items() if uri != self.uri}


class UserChecker(Checker):
    def __init__(self, documents: Documents) -> None:
        super().__init__({})
        self._documents = documents

    @cached_property
    def validator(self) -> Any:
        return _compiled(self._documents.uri, json.dumps(self._documents.by_uri))

    def subschema(self, row: dict[str, Any], breach: Breach) -> Schema:
        """Titles in other people's schemas seldom fit into a sentence, so it is not looked for."""
        return {}


@lru_cache(maxsize=8)
def _compiled(uri: str, documents: str) -> Any:
    """Once in a process, as a large schema takes longer than a chunk."""
    by_uri = json.loads(documents)
    return _validator(by_uri[uri], uri, by_uri.__getitem__)


def _validator(root: Any, uri: str, retriever: Any) -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for(root, base_uri=uri, retriever=retriever, validate_formats=False)


def _draft_of(schema: Any) -> str:
    return str(schema.get("$schema", _DEFAULT_DRAFT)) if isinstance(schema, dict) else _DEFAULT_DRAFT


def documents_of(schema: object) -> Documents:
    """From a path, or from a dict, whose references start in the working folder."""
    if isinstance(schema, str | os.PathLike):
        path = Path(schema).expanduser()
        return _with_references(str(path), path.resolve().as_uri(), _read(path), [path])
    if not isinstance(schema, Mapping | bool):
        raise UsageError(f'schema= takes a path, a dict or "infer", and got {type(schema).__name__}')
    try:
        root = json.loads(json.dumps(schema, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"the schema is not JSON: {error}") from None
    return _with_references("the schema", f"{Path.cwd().as_uri().rstrip('/')}/(schema)", root, [])


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InputError(f"{path}: a schema may have at most {_MAX_BYTES >> 20} MiB; is this the data?")
        return json.loads(data)
    except OSError as error:
        raise InputError(f"{path}: cannot read the schema: {reason(error)}") from None
    except json.JSONDecodeError as error:
        cause = "it holds several values; is this the data?" if error.msg == "Extra data" else error.msg
        raise InputError(f"{path}:{error.lineno}: the schema is not JSON: {cause}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: the schema is not JSON: {error}") from None


def _with_references(name: str, uri: str, root: Any, paths: list[Path]) -> Documents:
    """Compiling the schema is what finds them."""
    import jsonschema_rs

    by_uri, refusals = {uri: root}, []

    def retrieve(address: str) -> Any:
        try:
            path = _file_at(address, name, uri, root)
            by_uri[address] = _read(path)
            _check_against_its_draft(by_uri[address], _shown(path), _draft_of(root))
        except InputError as error:
            refusals.append(error)  # The library would wrap it in an error of its own.
            raise
        paths.append(path)
        return by_uri[address]

    _check_against_its_draft(root, name, _DEFAULT_DRAFT)
    try:
        _validator(root, uri, retrieve)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise refusals[0] if refusals else _compile_error(error, name, by_uri) from None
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


def _check_against_its_draft(schema: Any, name: str, default_draft: str) -> None:
    import jsonschema_rs

    if not isinstance(schema, dict | bool):
        raise InputError(f"{name}: a schema must be a JSON object")
    with_draft = {"$schema": default_draft} | schema if isinstance(schema, dict) else schema
    try:
        jsonschema_rs.meta.validate(with_draft)
    except jsonschema_rs.ValidationError as error:
        fault = explained(breaches_of([error], with_draft)[0], {})[0]
        message = f"{name}: a fault in the schema at {fault.field}: {fault.message}"
        raise InputError(message + _hint_at_an_older_draft(schema)) from None
    except jsonschema_rs.ReferencingError:
        raise InputError(
            f"{name}: $schema is {_draft_of(schema)}, which is not draft 4, 6, 7, 2019-09 or 2020-12 "
            "of JSON Schema, and nothing is fetched"
        ) from None
    except ValueError as error:
        raise InputError(f"{name}: a fault in the schema: {error}") from None


def _hint_at_an_older_draft(schema: Any) -> str:
    import jsonschema_rs

    for draft in _OLDER_DRAFTS:
        if "$schema" not in schema and jsonschema_rs.meta.is_valid({"$schema": draft} | schema):
            return f'; if it is written for an older draft, add "$schema": "{draft}"'
    return ""


def _compile_error(error: Exception, name: str, by_uri: dict[str, Any]) -> InputError:
    place = field_name(tuple(getattr(error, "instance_path", ())))
    where = " or a file that it refers to" if len(by_uri) > 1 else ""
    at = f" at {place}" if place else ""
    return InputError(f"{name}: a fault in the schema{where}{at}: {str(error).splitlines()[0]}")
