"""Expands the paths, folders and globs that the user named into files, and tells files by their names."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import overload

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.stores import Address, Location, location

STDIN = "-"
MANIFEST_NAME, UNFINISHED_NAME = "manifest.json", "_unfinished"
"""Only a folder with a file of one of these names can be an export."""

# Rotation adds a number or a date to a name, and compression an ending of its own.
_AFTER_THE_NAME = r"(?:[.-]\d+|\.(?:gz|gzip|bz2|xz|zst|zstd))*$"
_LOG_NAME = re.compile(r"\.(?:jsonl|ndjson|jsonlines)" + _AFTER_THE_NAME, re.IGNORECASE)
_JSON_NAME = re.compile(r"\.json" + _AFTER_THE_NAME, re.IGNORECASE)
_ARCHIVE_NAME = re.compile(r"\.(?:zip|tar|tgz|tbz2|txz|tzst)" + _AFTER_THE_NAME, re.IGNORECASE)


@dataclass(frozen=True)
class Input:
    """An input is a file to read, or a folder that is read as a whole."""

    path: Location | None
    """The path is absolute, to mean the same to every worker. It is None for standard input and `data`."""
    name: str
    """Messages show this name."""
    within: str | None = None
    """This is its path inside the folder or glob that held it, or None if the user named it."""
    size: int | None = None
    """Only a regular file has a size."""
    is_folder: bool = False
    data: bytes | None = None
    """Records that were passed in Python are held here, as JSON Lines."""
    other_names: tuple[str, ...] = ()
    """The user named the same file again under these names."""

    @property
    def is_pipe(self) -> bool:
        return self.size is None and not (self.within or self.is_folder)


def expand(
    paths: Iterable[str | os.PathLike[str] | Input], is_export: Callable[[Location], bool]
) -> list[Input]:
    """List each file once, in the order of the paths. A folder for which `is_export` holds is not entered."""
    inputs: dict[str, Input] = {}
    for path in paths:
        if isinstance(path, Input):
            inputs[path.name] = path
            continue
        try:
            for real, source in _expand(os.fspath(path), is_export):
                if first := inputs.get(real):
                    inputs[real] = replace(first, other_names=(*first.other_names, source.name))
                else:
                    inputs[real] = source
        except OSError as error:
            raise InputError(f"{error.filename or os.fspath(path)}: {reason(error)}") from None
    return list(inputs.values())


def _expand(typed: str, is_export: Callable[[Location], bool]) -> Iterator[tuple[str, Input]]:
    """Give each input that a path or a glob stands for, as a pair of its real path and the input."""
    if typed == STDIN:
        yield STDIN, Input(None, "stdin")
        return
    if isinstance(address := location(typed), Address):
        yield from ((source.name, source) for source in _expand_address(address, is_export))
        return
    path = Path(typed) if os.path.lexists(typed) else Path(os.path.expanduser(typed))  # noqa: PTH111
    is_named = bool(typed) and os.path.lexists(path)
    if is_named:
        path.stat()  # This says what is wrong with a link that leads nowhere.
        matches = [path]
    else:
        # pathlib cannot match an absolute pattern.
        matches = sorted(map(Path, glob.glob(str(path), recursive=True))) if typed else []  # noqa: PTH207
        matches = [match for match in matches if not is_litter(match.name)]
    if not matches:
        raise InputError(f"{typed}: " + ("no file matches" if "*" in typed else "no such file or folder"))
    for match in matches:
        if match.is_dir() and not is_export(match):
            files = list(_walk(match, "", is_export, set()))
            if is_named and not files:
                raise InputError(f"{typed}: the folder is empty")
            yield from files
        else:
            yield os.path.realpath(match), _input(match, None if is_named or match.is_dir() else match.name)


def _walk(
    folder: Path, prefix: str, is_export: Callable[[Location], bool], seen: set[str]
) -> Iterator[tuple[str, Input]]:
    if (real_folder := os.path.realpath(folder)) in seen:
        return
    seen.add(real_folder)
    absolute = folder.absolute()
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_litter(entry.name):
            continue
        name, within = printable_name(entry.path.removeprefix("./")), prefix + printable_name(entry.name)
        if entry.is_file(follow_symlinks=False):
            # pathlib would take longer over each file than reading a small one does.
            yield (
                f"{real_folder}{os.sep}{entry.name}",
                Input(absolute / entry.name, name, within, entry.stat().st_size),
            )
        elif (path := folder / entry.name).is_dir() and not is_export(path):
            yield from _walk(path, f"{within}/", is_export, seen)
        else:
            yield os.path.realpath(path), _input(path, within)


def _input(path: Path, within: str | None) -> Input:
    name, within = printable_name(str(path)), within and printable_name(within)
    if path.is_file():
        return Input(path.absolute(), name, within, path.stat().st_size)
    return Input(path.absolute(), name, within, is_folder=path.is_dir())


def _expand_address(address: Address, is_export: Callable[[Location], bool]) -> list[Input]:
    is_a_glob = re.search(r"[*?\[]", address.key) is not None
    if named := address.as_object():
        return [Input(named, str(named), size=named.size)]
    inputs = list(_under_prefix(address, is_export))
    if is_a_glob and not inputs:
        for match in (match for match in address.matches() if not is_litter(match.name)):
            is_prefix = match.size is None
            inputs += (
                _under_prefix(match, is_export)
                if is_prefix
                else [Input(match, str(match), match.name, match.size)]
            )
    if not inputs:
        address.require_bucket()
        raise InputError(f"{address}: " + ("no object matches" if is_a_glob else "no such object or folder"))
    return inputs


def _under_prefix(prefix: Address, is_export: Callable[[Location], bool]) -> Iterator[Input]:
    objects = prefix.objects()
    marked = {address.parent for address in objects if address.name in (MANIFEST_NAME, UNFINISHED_NAME)}
    exports = set(filter(is_export, marked))

    for address in dict.fromkeys(_enclosing_export(address, exports) for address in objects):
        within = address.key.removeprefix(prefix.key).removeprefix("/")
        if not is_litter(*within.split("/")):
            yield Input(address, str(address), within or None, address.size, is_folder=address in exports)


def _enclosing_export(address: Address, exports: set[Address]) -> Address:
    """Give the export that an object lies in, or else the object."""
    folder = address.parent
    while folder.key and folder not in exports:
        folder = folder.parent
    return folder if folder.key else address


def is_litter(*parts: str) -> bool:
    """Tell whether this path is something that travels beside logs, and is skipped without a word."""
    hidden = any(part == "__MACOSX" or (part.startswith(".") and part != "..") for part in parts)
    return hidden or (bool(parts) and parts[-1].lower().partition(".")[0] == "readme")


def is_named_as_log(name: str) -> bool:
    return _LOG_NAME.search(name) is not None


def is_named_as_json(name: str) -> bool:
    return _JSON_NAME.search(name) is not None


def is_named_as_archive(name: str) -> bool:
    return _ARCHIVE_NAME.search(name) is not None


def ids_in_name(within: str) -> set[str]:
    """List the ids that a file could be named for: `ID`, `ID.png`, `ID_photo.png` or `ID/photo.png`."""
    path = PurePath(within)
    ends = (at for at, letter in enumerate(path.name) if letter in "._")
    return {path.name, path.parent.name, *(path.name[:end] for end in ends)} - {""}


def printable_name(name: str) -> str:
    """Replace the bytes of a file's name that are not valid UTF-8."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


@overload
def real_path(path: Path) -> Path: ...
@overload
def real_path(path: Location) -> Location: ...
def real_path(path: Location) -> Location:
    """Resolve a path. Unlike `Path.resolve`, do not raise on a link that leads back to itself."""
    return path if isinstance(path, Address) else Path(os.path.realpath(path))


def reason(error: OSError) -> str:
    return (error.strerror or str(error)).lower()
