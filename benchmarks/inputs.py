"""Large inputs, made from the project's samples."""

import gzip
import json
import random
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, cycle, islice
from pathlib import Path

SAMPLES = Path(__file__).parent.parent / "data" / "samples"
KINDS = ("we", "wc", "wr", "mistral")


def _sample(kind: str) -> bytes:
    if kind != "mistral":
        return gzip.decompress((SAMPLES / "lmchallenge" / f"3gram.{kind}.jsonl.gz").read_bytes())
    with zipfile.ZipFile(SAMPLES / "mistral" / "extract.zip") as archive:
        return archive.read("extract/part-0.jsonl")


def _copies(kind: str, sample: bytes) -> Iterator[bytes]:
    """Each with fresh user names, or fresh dates and response ids."""
    start, ticks = datetime(2026, 3, 1, tzinfo=UTC), count()
    pieces = re.split(rb'(?<="request_date": ")[^"]+', sample)
    for copy in count():
        if kind == "mistral":
            dates = ((start + timedelta(seconds=next(ticks))).isoformat().encode() for _ in pieces)
            dated = (
                b"".join(piece + date for piece, date in zip(pieces[:-1], dates, strict=False)) + pieces[-1]
            )
            yield re.sub(rb'(?<=")[0-9a-f]{8}(?=[0-9a-f]{24}\\?")', b"%08x" % copy, dated)
        else:
            yield sample.replace(b'"user": "', b'"user": "%05d-' % copy)


def scaled(folder: Path, kind: str, megabytes: float) -> Path:
    path = folder / f"{kind}-{megabytes:g}.jsonl"
    if not path.exists():
        sample = _sample(kind)
        with path.open("wb") as file:
            file.writelines(islice(_copies(kind, sample), max(round(megabytes * 1e6 / len(sample)), 1)))
    return path


def results(folder: Path, megabytes: float) -> Path:
    """For the sample's own schema, with fresh ids and longer messages."""
    path = folder / f"custom-{megabytes:g}.jsonl"
    if not path.exists():
        sample = b"".join((SAMPLES / "custom" / f"{name}.jsonl").read_bytes() for name in ("small", "large"))
        sample = sample.replace(b'"What is', b'"%bWhat is' % (b"Work this out, step by step. " * 12))
        with path.open("wb") as file:
            for copy in range(max(round(megabytes * 1e6 / len(sample)), 1)):
                file.write(sample.replace(b'"id": "q', b'"id": "q%d000' % (copy + 1)))
    return path


def job(folder: Path, megabytes: float) -> Path:
    """A batch job whose results come in a random order."""
    target = folder / f"job-{megabytes:g}"
    if not target.exists():
        target.mkdir()
        sent, received = (
            (SAMPLES / "batch" / name).read_bytes().splitlines(True)[0]
            for name in ("input.jsonl", "output.jsonl")
        )
        numbers = list(range(round(megabytes * 1e6 / len(sent + received))))
        for name, line in (("input.jsonl", sent), ("output.jsonl", received)):
            before, after = re.split(rb"review-\d+", line)
            with (target / name).open("wb") as file:
                file.writelines(b"%b%d%b" % (before, number, after) for number in numbers)
            random.Random(0).shuffle(numbers)
    return target


def checkpoints(folder: Path, kind: str, megabytes: float, runs: int) -> Path:
    """Logs of one text. In each, another digit of the scores is changed."""
    target = folder / f"runs-{kind}-{megabytes:g}"
    if not target.exists():
        target.mkdir()
        text = scaled(folder, kind, megabytes).read_bytes()
        for run in range(runs):
            changed_text = text.replace(b"-%d." % (run % 9 + 1), b"-%d." % (run // 9 + 1)) if run else text
            (target / f"step-{run}.jsonl").write_bytes(changed_text)
    return target


def judged(folder: Path, problems: int) -> tuple[Path, Path]:
    """Lean labels, and a judge that answers all six questions about each and is right nine times in ten."""
    gold, judge = folder / f"gold-{problems}.jsonl", folder / f"judge-{problems}.jsonl"
    if not gold.exists():
        sample = [json.loads(line) for line in (SAMPLES / "lean" / "problems.jsonl").read_text().splitlines()]
        categories, draws = sorted({row["error_primary"] for row in sample} - {None}), random.Random(0)
        with gold.open("w") as labels, judge.open("w") as answers:
            for number, row in zip(range(problems), cycle(sample), strict=False):
                name = f"p{number}"
                labels.write(
                    json.dumps(row | {"id": name, "lean_code": f"{row['lean_code']} -- {name}"}) + "\n"
                )
                for category in categories:
                    is_yes = (category == row["error_primary"]) == (draws.random() < 0.9)
                    answer = {"id": name, "category": category, "verdict": "YES" if is_yes else "NO"}
                    answers.write(json.dumps(answer) + "\n")
    return gold, judge


def split_off(path: Path, megabytes: float) -> tuple[Path, Path]:
    """The file without its last megabytes, and those."""
    earlier, later = path.with_stem(f"{path.stem}-earlier"), path.with_stem(f"{path.stem}-later")
    text = path.read_bytes()
    cut = text.index(b"\n", len(text) - round(megabytes * 1e6)) + 1
    earlier.write_bytes(text[:cut])
    later.write_bytes(text[cut:])
    return earlier, later


def new_keys(text: bytes) -> bytes:
    return re.sub(
        rb'(?m)(, "notes": \{[^}]*\})?\}$', lambda _: b', "notes": {"k%x": 1}}' % random.getrandbits(64), text
    )


def changed(path: Path, change: Callable[[bytes], bytes]) -> Path:
    """A copy, changed about a megabyte of lines at a time."""
    target = path.with_stem(f"{path.stem}-{change.__name__}")
    if not target.exists():
        with path.open("rb") as source, target.open("wb") as out:
            while text := source.read(1 << 20) + source.readline():
                out.write(change(text))
    return target


def gzipped(path: Path) -> Path:
    target = path.with_name(path.name + ".gz")
    if not target.exists():
        with path.open("rb") as source, gzip.open(target, "wb", compresslevel=6) as out:
            shutil.copyfileobj(source, out, 1 << 20)
    return target


def shards(path: Path, count: int) -> Path:
    folder = path.with_name(f"{path.stem}-shards")
    folder.mkdir(exist_ok=True)
    lines = path.read_bytes().splitlines(keepends=True)
    for at in range(count):
        shard = lines[len(lines) * at // count : len(lines) * (at + 1) // count]
        (folder / f"{at:05d}.jsonl").write_bytes(b"".join(shard))
    return folder


def facts(path: Path, kind: str) -> Path:
    """A table with a row for each user, or for each model."""
    key = "model" if kind == "mistral" else "user"
    target, values = path.with_suffix(".csv"), set()
    with path.open("rb") as source:
        while text := source.read(1 << 20) + source.readline():
            values.update(re.findall(rb'"%b": "([^"]+)"' % key.encode(), text))
    rows = (f"{value.decode()},{at % 5}\n" for at, value in enumerate(sorted(values)))
    target.write_text(f"{key},cohort\n" + "".join(rows))
    return target


def personal(text: bytes) -> bytes:
    """Each call gets an email address and a phone number of its own, in its first message."""

    def details(match: re.Match[bytes]) -> bytes:
        number = random.randrange(10**7)
        return match[0] + b"I am user%d@example.org, on +44 207 %07d. " % (number, number)

    return re.sub(rb'(?m)^.*?content\\?": ?\\?"', details, text)


def nested_key(text: bytes) -> bytes:
    lines = enumerate(text.splitlines())
    return b"".join(line[:-1] + b', "meta": {"seed": %d, "tags": ["a", "b"]}}\n' % at for at, line in lines)


def wrong_types(text: bytes) -> bytes:
    """All but the first row, as a file with no good row is refused."""
    first, _, rest = text.partition(b"\n")
    return first + b"\n" + re.sub(rb'"logp": ([^,}]+)', rb'"logp": "\1"', rest)


def cut_rows(text: bytes) -> bytes:
    first, *rest = text.splitlines()
    return b"\n".join([first, *(line[:60] for line in rest), b""])


def bad_rows(text: bytes) -> bytes:
    """One in a hundred: cut lines and wrong types by turns."""
    lines = text.splitlines()
    for turn, at in enumerate(range(50, len(lines), 100)):
        wrong = json.dumps(json.loads(lines[at]) | {"token": "x", "model": 1}, sort_keys=True).encode()
        lines[at] = wrong if turn % 2 else lines[at][:60]
    return b"\n".join(lines) + b"\n"


def respelt(text: bytes) -> bytes:
    """The keys reversed, and no space after a comma."""
    rows = (dict(reversed(json.loads(line).items())) for line in text.splitlines())
    return "".join(json.dumps(row, separators=(",", ": ")) + "\n" for row in rows).encode()


def unrepeated(text: bytes) -> bytes:
    """With letters swapped at random, so that each stretch of a log has words and lists of its own."""
    letters = b"ghijkmopqsvwxyz"  # None of them can be part of an escape, a number or null.
    swap = bytes.maketrans(letters, bytes(random.Random(text).sample(letters, len(letters))))
    swapped = text.translate(swap)
    for key in json.loads(text[: text.index(b"\n")]):
        spelt = f'"{key}": '.encode()
        swapped = swapped.replace(spelt.translate(swap), spelt)
    return swapped
