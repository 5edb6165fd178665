"""What the user named, expanded into files."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from jsonl_analytics.errors import InputError

STDIN = "-"

# Rotation adds a number or a date to a name, and compression an ending of its own.
_AFTER_THE_NAME = r"(?:[.-]\d+|\.(?:gz|gzip|bz2|xz|zst|zstd))*$"
_LOG_NAME = re.compile(r"\.(?:jsonl|ndjson|jsonlines)" + _AFTER_THE_NAME, re.IGNORECASE)
_JSON_NAME = re.compile(r"\.json" + _AFTER_THE_NAME, re.IGNORECASE)
_ARCHIVE_NAME = re.compile(r"\.(?:zip|tar|tgz|tbz2|txz|tzst)" + _AFTER_THE_NAME, re.IGNORECASE)
_SCHEME = re.compile(r"[a-z][a-z0-9+.:-]+:", re.IGNORECASE)


@dataclass(frozen=True)
class Input:
    """A file to read, or a folder that is read as a whole."""

    path: Path | None
    """Absolute, so that it means the same to every worker. None is standard input, or `data`."""
    name: str
    """As messages show it."""
    within: str | None = None
    """Its path inside the folder or glob that held it. None if the user named it."""
    size: int | None = None
    """None unless it is a regular file."""
    is_folder: bool = False
    data: bytes | None = None
    """Records that were given in Python."""
    other_names: tuple[str, ...] = ()
    """Under which the same file was given again."""

    @property
    def is_pipe(self) -> bool:
        return self.size is None and not (self.within or self.is_folder)


def is_litter(*parts: str) -> bool:
    """Whether this path is something that travels beside logs, and is skipped without a word."""
    hidden = any(part == "__MACOSX" or (part.startswith(".") and part != "..") for part in parts)
    return hidden or (bool(parts) and parts[-1].lower().partition(".")[0] == "readme")


def is_named_as_log(name: str) -> bool:
    return _LOG_NAME.search(name) is not None


def is_named_as_json(name: str) -> bool:
    return _JSON_NAME.search(name) is not None


def is_named_as_archive(name: str) -> bool:
    return _ARCHIVE_NAME.search(name) is not None


def printable_name(name: str) -> str:
    """File names are bytes, and need not be valid UTF-8."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def expand(paths: Iterable[str | os.PathLike[str] | Input], is_whole: Callable[[Path], bool]) -> list[Input]:
    """Each file once, in the order given. A folder for which `is_whole` holds is not entered."""
    found: dict[str, Input] = {}
    for given in paths:
        if isinstance(given, Input):
            found[given.name] = given
            continue
        path = os.fspath(given)
        try:
            for real, item in _expand(path, is_whole):
                if first := found.get(real):
                    found[real] = replace(first, other_names=(*first.other_names, item.name))
                else:
                    found[real] = item
        except OSError as error:
            raise InputError(f"{error.filename or path}: {reason(error)}") from None
    return list(found.values())


def address_in(path: Path) -> str | None:
    """`s3://bucket/logs`, of which `Path` has made `s3:/bucket/logs`. A drive has only one letter."""
    scheme, *rest = path.parts or ("",)
    return f"{scheme}//{'/'.join(rest)}" if _SCHEME.fullmatch(scheme) else None


def real_path(path: Path) -> Path:
    """As `resolve`, which raises on a link that leads back to itself."""
    return Path(os.path.realpath(path))


def reason(error: OSError) -> str:
    return (error.strerror or str(error)).lower()


def _expand(given: str, is_whole: Callable[[Path], bool]) -> Iterator[tuple[str, Input]]:
    """Each input, after its real path."""
    if given == STDIN:
        yield STDIN, Input(None, "stdin")
        return
    path = Path(given) if os.path.lexists(given) else Path(os.path.expanduser(given))  # noqa: PTH111
    is_named = bool(given) and os.path.lexists(path)
    if is_named:
        path.stat()  # Says what is wrong with a link that leads nowhere.
        matches = [path]
    else:
        # pathlib cannot match an absolute pattern.
        matches = sorted(map(Path, glob.glob(str(path), recursive=True))) if given else []  # noqa: PTH207
        matches = [match for match in matches if not is_litter(match.name)]
    if not matches and address_in(path):
        raise InputError(f"{given}: only local files can be read; download it first")
    if not matches:
        raise InputError(f"{given}: " + ("no file matches" if "*" in given else "no such file or folder"))
    for match in matches:
        if match.is_dir() and not is_whole(match):
            files = list(_walk(match, "", is_whole, set()))
            if is_named and not files:
                raise InputError(f"{given}: the folder is empty")
            yield from files
        else:
            yield os.path.realpath(match), _input(match, None if is_named or match.is_dir() else match.name)


def _input(path: Path, within: str | None) -> Input:
    name, within = printable_name(str(path)), within and printable_name(within)
    if path.is_file():
        return Input(path.absolute(), name, within, path.stat().st_size)
    return Input(path.absolute(), name, within, is_folder=path.is_dir())


def _walk(
    folder: Path, prefix: str, is_whole: Callable[[Path], bool], seen: set[str]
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
        elif (path := folder / entry.name).is_dir() and not is_whole(path):
            yield from _walk(path, f"{within}/", is_whole, seen)
        else:
            yield os.path.realpath(path), _input(path, within)


def ids_in_name(within: str) -> set[str]:
    """The ids that a file could be named for: `ID`, `ID.png`, `ID_photo.png` or `ID/photo.png`."""
    path = PurePath(within)
    ends = (at for at, letter in enumerate(path.name) if letter in "._")
    return {path.name, path.parent.name, *(path.name[:end] for end in ends)} - {""}
