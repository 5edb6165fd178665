"""What the user named, expanded into files."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from jsonl_analytics.errors import InputError

STDIN = "-"

# Rotation adds a number or a date to a name, and compression an ending of its own.
_AFTER_THE_NAME = r"(?:[.-]\d+|\.(?:gz|gzip|bz2|xz|zst|zstd))*$"
_LOG_NAME = re.compile(r"\.(?:jsonl|ndjson|jsonlines)" + _AFTER_THE_NAME, re.IGNORECASE)
_JSON_NAME = re.compile(r"\.json" + _AFTER_THE_NAME, re.IGNORECASE)
_ARCHIVE_NAME = re.compile(r"\.(?:zip|tar|tgz|tbz2|txz|tzst)" + _AFTER_THE_NAME, re.IGNORECASE)


@dataclass(frozen=True)
class Input:
    """A file to read, or a folder that is read as a whole."""

    path: Path | None
    """Absolute, so that it means the same to every worker. None is standard input."""
    name: str
    """As messages show it."""
    within: str | None = None
    """Its path inside the folder or glob that held it. None if the user named it."""

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path and self.path.is_file() else 0


def is_litter(path: PurePath) -> bool:
    """Whether this is something that travels beside logs, and is skipped without a word."""
    hidden = any(part == "__MACOSX" or (part.startswith(".") and part != "..") for part in path.parts)
    return hidden or path.name.lower().partition(".")[0] == "readme"


def is_named_as_log(name: str) -> bool:
    return _LOG_NAME.search(name) is not None


def is_named_as_json(name: str) -> bool:
    return _JSON_NAME.search(name) is not None


def is_named_as_archive(name: str) -> bool:
    return _ARCHIVE_NAME.search(name) is not None


def printable_name(name: str) -> str:
    """File names are bytes, and need not be valid UTF-8."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def expand(paths: Iterable[str | os.PathLike[str]], is_whole: Callable[[Path], bool]) -> list[Input]:
    """Each file once, in the order given. A folder for which `is_whole` holds is not entered."""
    found: dict[Path | None, Input] = {}
    for path in (os.fspath(path) for path in paths):
        try:
            for item in _expand(path, is_whole):
                found.setdefault(item.path and real_path(item.path), item)
        except OSError as error:
            raise InputError(f"{error.filename or path}: {reason(error)}") from None
    return list(found.values())


def real_path(path: Path) -> Path:
    """As `resolve`, which raises on a link that leads back to itself."""
    return Path(os.path.realpath(path))


def reason(error: OSError) -> str:
    return (error.strerror or str(error)).lower()


def _expand(given: str, is_whole: Callable[[Path], bool]) -> Iterator[Input]:
    if given == STDIN:
        yield Input(None, "stdin")
        return
    path = Path(given) if os.path.lexists(given) else Path(os.path.expanduser(given))  # noqa: PTH111
    if given and os.path.lexists(path):
        path.stat()  # Says what is wrong with a link that leads nowhere.
        matches, named = [path], True
    else:
        # pathlib cannot match an absolute pattern.
        matches = sorted(map(Path, glob.glob(str(path), recursive=True))) if given else []  # noqa: PTH207
        matches, named = [m for m in matches if not is_litter(PurePath(m.name))], False
    if not matches:
        raise InputError(f"{given}: " + ("no file matches" if "*" in given else "no such file or folder"))
    for match in matches:
        if match.is_dir() and not is_whole(match):
            files = list(_walk(match, is_whole, {match.resolve()}))
            if named and not files:
                raise InputError(f"{given}: the folder is empty")
            yield from (_input(file, file.relative_to(match).as_posix()) for file in files)
        else:
            yield _input(match, None if named or match.is_dir() else match.name)


def _input(path: Path, within: str | None) -> Input:
    return Input(path.absolute(), printable_name(str(path)), within and printable_name(within))


def _walk(folder: Path, is_whole: Callable[[Path], bool], seen: set[Path]) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if is_litter(PurePath(entry.name)):
            continue
        if not entry.is_dir() or is_whole(entry):
            yield entry
        elif entry.resolve() not in seen:
            seen.add(entry.resolve())
            yield from _walk(entry, is_whole, seen)


def ids_in_name(within: str) -> set[str]:
    """The ids that a file could be named for: `ID`, `ID.png`, `ID_photo.png` or `ID/photo.png`."""
    path = PurePath(within)
    ends = (at for at, letter in enumerate(path.name) if letter in "._")
    return {path.name, path.parent.name, *(path.name[:end] for end in ends)} - {""}
