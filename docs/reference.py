"""Writes the manual's reference pages from the definitions in the code: python docs/reference.py"""

import inspect
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import typer

import jsonl_analytics as ja
from jsonl_analytics.cli.app import build_app
from jsonl_analytics.cli.options import ARGUMENTS, GENERAL, heading_of, headings, parameters_under
from jsonl_analytics.core.capabilities import option_tables, with_cost_columns
from jsonl_analytics.core.declarations import ISSUES, REJECTS, Column, Table
from jsonl_analytics.exports.manifest import INPUTS, TYPE_NAMES
from jsonl_analytics.exports.shaping import declared_tables
from jsonl_analytics.formats.registry import FORMATS

GENERATED = "<!-- Written by docs/reference.py from the definitions in the code. -->"


def _mark(column: Column) -> str:
    if column.is_text:
        return " †"
    return " ‡" if column.is_identity else ""


def _table(name: str, table: Table, export_only: bool = False, like: tuple[str, Table] | None = None) -> str:
    """Describe a table, leaving out the columns of the earlier table that it is `like`."""
    columns = table.columns
    about = table.description
    if export_only:
        about += " In exports only."
    if table.is_optional:
        about += " Optional: built unless `tables=` leaves it out."
    if like:
        about += f" It has the columns of `{like[0]}`, and:"
        columns = {name: column for name, column in columns.items() if name not in like[1].columns}
    with_interval = [column for column in columns if f"{column}_low" in columns]
    ends = {f"{column}_{end}" for column in with_interval for end in ("low", "high")}
    rows = (
        f"| `{column}`{' ±' if column in with_interval else _mark(declared)} | "
        f"{TYPE_NAMES[declared.dtype]} | {declared.description} |"
        for column, declared in columns.items()
        if column not in ends
    )
    return f"### `{name}`\n\n{about}\n\n| Column | Type | Meaning |\n|---|---|---|\n" + "\n".join(rows)


def _tables(tables: dict[str, Table], read: Collection[str]) -> Iterator[str]:
    earlier: dict[str, Table] = {}
    for name, table in tables.items():
        within = (item for item in earlier.items() if item[1].columns.keys() < table.columns.keys())
        yield _table(
            name, table, name not in read, next((item for item in within if len(item[1].columns) > 10), None)
        )
        earlier[name] = table


def columns() -> str:
    blocks = [
        GENERATED,
        "# Tables and columns",
        "Frames and exports have the same names and types. Timestamps are in UTC.",
    ]
    blocks += [
        "`--no-text` leaves out the columns marked †, and puts pseudonyms in those marked ‡.\n"
        "One marked ± comes with `NAME_low` and `NAME_high`, the ends of its 95% interval."
    ]
    blocks += [
        "## Every format",
        _table("issues", ISSUES),
        _table("rejects", REJECTS),
        _table("inputs", INPUTS, export_only=True),
    ]
    listed = {"issues", "rejects"}
    for format in FORMATS.values():
        declared = {
            **declared_tables(with_cost_columns(format)),
            **{name: table.declared for name, table in option_tables(format).items()},
        }
        unlisted = {name: table for name, table in declared.items() if name not in listed}
        listed.update(unlisted)
        if not unlisted:
            blocks.append(f"A {format.title.lower()} has these tables too.")
            continue
        blocks += [
            f"## {format.title}",
            *_tables(unlisted, format.tables),
        ]
    return "\n\n".join(blocks) + "\n"


def _entry(name: str, member: object) -> str:
    if inspect.isfunction(member):
        parameters = [
            p.replace(annotation=p.empty)
            for p in inspect.signature(member).parameters.values()
            if p.name != "self"
        ]
        name += str(inspect.Signature(parameters))
    return f"### `{name}`\n\n{inspect.getdoc(member)}"


def api() -> str:
    blocks = [GENERATED, "# Python API"]
    blocks += [
        "With `import jsonl_analytics as ja`, this page is the whole public API. It stays compatible.\n"
        "Other modules, and the constructors of these classes, are internal.",
        "`dataset[name]` is a `pl.LazyFrame` of a [table](columns.md). Analyses return a `pl.DataFrame`.\n"
        "For pandas, call `.to_pandas()` on that, after `.collect()` on a lazy one.",
    ]
    functions = (
        ja.read,
        ja.read_all,
        ja.infer_schema,
        ja.report,
        ja.validate,
        ja.compare,
        ja.export,
        ja.append,
        ja.sql,
        ja.check_options,
    )
    blocks += [
        "## Reading and reporting",
        *(_entry(f"ja.{function.__name__}", function) for function in functions),
    ]
    for kind in (ja.Dataset, ja.Report, ja.TokenView):
        blocks.append(f"## `ja.{kind.__name__}`\n\n{inspect.getdoc(kind)}")
        blocks += [_entry(f"{kind.__name__}.{name}", m) for name, m in vars(kind).items() if name[0] != "_"]
    blocks.append(_entry("ja.Appended", ja.Appended))
    for module in (ja.lmchallenge, ja.lean, ja.mistral, ja.lm_eval, ja.custom):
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


def _options(parameters: Iterable[Any]) -> str:
    rows = []
    for parameter in parameters:
        words = ", ".join(option for option in parameter.opts if option.startswith("-"))
        spelt = f"{words} {parameter.metavar or ''}".strip().replace("|", "\\|")
        default = f" Default: {parameter.default}." if parameter.default and not parameter.required else ""
        rows.append(f"| `{spelt}` | {parameter.help}{default} |")
    return "| Argument | Meaning |\n|---|---|\n" + "\n".join(rows)


def commands() -> str:
    blocks = [GENERATED, "# Commands", "Scripts can rely on the [JSON and the exit codes](json.md)."]
    all_commands = typer.main.get_command(build_app()).commands
    parameters = [parameter for command in all_commands.values() for parameter in command.params]
    uses = Counter(
        parameter.help for parameter in parameters if heading_of(parameter) not in (ARGUMENTS, GENERAL)
    )
    shared = {parameter.help: parameter for parameter in parameters if uses[parameter.help] > 1}
    for name, command in all_commands.items():
        about, _, examples = inspect.cleandoc(command.help).partition("\n\n\b\nExamples:\n")
        blocks += [f"## `{name}`", about, f"```sh\n{inspect.cleandoc(chr(10) + examples)}\n```"]
        blocks.append(_options(parameter for parameter in command.params if parameter.help not in shared))
        also = ", ".join(f"`{parameter.opts[0]}`" for parameter in command.params if parameter.help in shared)
        blocks.append(f"It takes these [shared options](#shared-options): {also}.")
    blocks.append("## Shared options")
    for heading in headings()[2:]:
        blocks += [f"### {heading}", _options(parameters_under(heading, shared.values()))]
    return "\n\n".join(blocks) + "\n"


PAGES = {"columns.md": columns, "api.md": api, "cli.md": commands}

if __name__ == "__main__":
    for page, text in PAGES.items():
        Path(__file__).with_name(page).write_text(text(), "utf-8")
