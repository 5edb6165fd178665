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
_USUAL = ("record", "file", "line")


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
    usual = [
        column for column in _USUAL if name != "rejects" and columns.get(column) == REJECTS.columns[column]
    ]
    with_interval = [column for column in columns if f"{column}_low" in columns]
    ends = {f"{column}_{end}" for column in with_interval for end in ("low", "high")}
    rows = (
        f"| `{column}`{' ±' if column in with_interval else _mark(declared)} | "
        f"{TYPE_NAMES[declared.dtype]} | {declared.description} |"
        for column, declared in columns.items()
        if column not in ends and column not in usual
    )
    if usual:
        about += f" It has the usual {', '.join(f'`{column}`' for column in usual)}."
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
        "Frames and exports have the same names and types. Timestamps are in UTC.\n"
        "The usual columns `record`, `file` and `line` are described once, under [`rejects`](#rejects).",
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


def _is_an_older_name(member: object) -> bool:
    return (inspect.getdoc(member) or "").startswith("An older name")


def members() -> Iterator[tuple[str, object]]:
    """Give everything public that the manual describes, in its order."""
    functions = (
        *("read", "read_all", "report", "validate", "compare", "sql", "export", "append", "Appended"),
        *("prune", "Pruned", "infer_schema", "check_options"),
    )
    yield from ((f"ja.{name}", getattr(ja, name)) for name in functions)
    for kind in (ja.Dataset, ja.Report, ja.TokenView):
        yield f"ja.{kind.__name__}", kind
        yield from ((f"{kind.__name__}.{name}", m) for name, m in vars(kind).items() if name[0] != "_")
    for module in (ja.lmchallenge, ja.lean, ja.mistral, ja.lm_eval, ja.custom):
        prefix = module.__name__.replace("jsonl_analytics", "ja")
        yield prefix, module
        for name in dir(module):
            if not _is_an_older_name(getattr(module, name)):
                yield f"{prefix}.{name}", getattr(module, name)


def _signature(function: Any) -> str:
    """Spell the parameters without their types, and without the defaults that only mean "not set"."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        is_unset = parameter.default in (None, False, ())
        if parameter.kind is parameter.KEYWORD_ONLY and not any(word[0] == "*" for word in parameters):
            parameters.append("*")
        if parameter.name != "self":
            parameter = parameter.replace(annotation=parameter.empty)
            parameters.append(f"{parameter.name}=" if is_unset else str(parameter))
    return f"({', '.join(parameters)})"


def _entry(name: str, member: object) -> str:
    about = (inspect.getdoc(member) or "").partition("\n\n>>>")[0]
    if inspect.isfunction(member):
        return f"### `{name}{_signature(member)}`\n\n{about}"
    if inspect.ismodule(member) or (inspect.isclass(member) and not issubclass(member, tuple)):
        return f"## `{name}`\n\n{about}"
    return f"**`{name}`**: {about}"


def api() -> str:
    blocks = [GENERATED, "# Python API"]
    blocks += [
        "This is the whole public API, after `import jsonl_analytics as ja`. `help(ja.read)` and the like\n"
        "also show an example. An argument that ends in `=` is optional. Analyses return a `pl.DataFrame`.",
        "The older names `mistral.usage`, `lean.agreement` and `lean.agreement_report` still work. They are\n"
        "now `metrics`, `compare` and `compare_report`.",
        *(_entry(name, member) for name, member in members()),
        "## Errors",
    ]
    errors = (ja.Error, ja.InputError, ja.OutputError, ja.UsageError, ja.CheckError)
    blocks.append("\n".join(f"- `ja.{error.__name__}`: {inspect.getdoc(error)}" for error in errors))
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
        if also:
            blocks.append(f"It takes these [shared options](#shared-options): {also}.")
    blocks.append("## Shared options")
    for heading in headings()[2:]:
        blocks += [f"### {heading}", _options(parameters_under(heading, shared.values()))]
    return "\n\n".join(blocks) + "\n"


PAGES = {"columns.md": columns, "api.md": api, "cli.md": commands}

if __name__ == "__main__":
    for page, text in PAGES.items():
        Path(__file__).with_name(page).write_text(text(), "utf-8")
