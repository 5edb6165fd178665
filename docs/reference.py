"""Writes the manual's reference pages from the definitions in the code: python docs/reference.py"""

import inspect
from pathlib import Path

import typer

import jsonl_analytics as ja
from jsonl_analytics.cli.commands import app
from jsonl_analytics.exports.inputs import INPUTS
from jsonl_analytics.exports.manifest import TYPE_NAMES
from jsonl_analytics.exports.shaping import declared_tables
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.tables.declarations import ISSUES, REJECTS, Column, Table

GENERATED = "<!-- Written by docs/reference.py from the definitions in the code. -->"


def _mark(column: Column) -> str:
    if column.is_text:
        return " †"
    return " ‡" if column.is_identity else ""


def _table(name: str, table: Table, export_only: bool = False) -> str:
    rows = (
        f"| `{column}`{_mark(own)} | {TYPE_NAMES[own.dtype]} | {own.description} |"
        for column, own in table.columns.items()
    )
    about = table.description
    if export_only:
        about += " In exports only."
    if table.is_optional:
        about += " Optional: built unless `tables=` leaves it out."
    return f"### `{name}`\n\n{about}\n\n| Column | Type | Meaning |\n|---|---|---|\n" + "\n".join(rows)


def columns() -> str:
    blocks = [
        GENERATED,
        "# Tables and columns",
        "Frames and exports have the same names and types. Timestamps are in UTC.",
    ]
    blocks += ["`--no-text` leaves out the columns marked †, and puts pseudonyms in those marked ‡."]
    blocks += [
        "## Every format",
        _table("issues", ISSUES),
        _table("rejects", REJECTS),
        _table("inputs", INPUTS, export_only=True),
    ]
    listed = {"issues", "rejects"}
    for format in FORMATS.values():
        declared = {**declared_tables(format.with_optional_columns()), **format.fact_tables}
        own = {name: table for name, table in declared.items() if name not in listed}
        listed.update(own)
        if not own:
            blocks.append(f"A {format.title.lower()} has these tables too.")
            continue
        blocks += [
            f"## {format.title}",
            *(_table(name, t, name not in format.tables) for name, t in own.items()),
        ]
    return "\n\n".join(blocks) + "\n"


def _entry(name: str, member: object) -> str:
    if inspect.isfunction(member):
        given = [
            p.replace(annotation=p.empty)
            for p in inspect.signature(member).parameters.values()
            if p.name != "self"
        ]
        name += str(inspect.Signature(given))
    return f"### `{name}`\n\n{inspect.getdoc(member)}"


def api() -> str:
    blocks = [GENERATED, "# Python API"]
    blocks += [
        "With `import jsonl_analytics as ja`, this page is the whole public API. It stays compatible.\n"
        "Other modules, and the constructors of these classes, are internal.",
        "`dataset[name]` is a `pl.LazyFrame` of a [table](columns.md). Analyses return a `pl.DataFrame`.",
    ]
    functions = (
        ja.read,
        ja.read_all,
        ja.infer_schema,
        ja.report,
        ja.validate,
        ja.export,
        ja.append,
        ja.sql,
        ja.check_options,
    )
    blocks += ["## Reading and reporting", *(_entry(f"ja.{own.__name__}", own) for own in functions)]
    for kind in (ja.Dataset, ja.Report, ja.TokenView):
        blocks.append(f"## `ja.{kind.__name__}`\n\n{inspect.getdoc(kind)}")
        blocks += [_entry(f"{kind.__name__}.{name}", m) for name, m in vars(kind).items() if name[0] != "_"]
    blocks.append(_entry("ja.Appended", ja.Appended))
    for module in (ja.lmchallenge, ja.lean, ja.mistral, ja.custom):
        prefix = module.__name__.replace("jsonl_analytics", "ja")
        blocks += [
            f"## `{prefix}`\n\n{module.__doc__}",
            *(_entry(f"{prefix}.{n}", getattr(module, n)) for n in dir(module)),
        ]
    blocks += [
        "## Errors",
        *(_entry(f"ja.{e.__name__}", e) for e in (ja.Error, ja.InputError, ja.OutputError, ja.UsageError)),
    ]
    return "\n\n".join(blocks) + "\n"


def commands() -> str:
    blocks = [GENERATED, "# Commands", "[Reports](reports.md) has the exit codes and the shape of the JSON."]
    for name, command in typer.main.get_command(app).commands.items():
        about, _, examples = inspect.cleandoc(command.help).partition("\n\n\b\nExamples:\n")
        rows = []
        for parameter in command.params:
            words = ", ".join(option for option in parameter.opts if option.startswith("-"))
            spelt = f"{words} {parameter.metavar or ''}".strip().replace("|", "\\|")
            default = (
                f" Default: {parameter.default}." if parameter.default and not parameter.required else ""
            )
            rows.append(f"| `{spelt}` | {parameter.help}{default} |")
        blocks += [f"## `{name}`", about, f"```sh\n{inspect.cleandoc(chr(10) + examples)}\n```"]
        blocks.append("| Argument | Meaning |\n|---|---|\n" + "\n".join(rows))
    return "\n\n".join(blocks) + "\n"


PAGES = {"columns.md": columns, "api.md": api, "cli.md": commands}

if __name__ == "__main__":
    for page, text in PAGES.items():
        Path(__file__).with_name(page).write_text(text(), "utf-8")
