"""The arguments and options that several commands share, and their headings in `--help`."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from types import GenericAlias
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

import jsonl_analytics as ja
from jsonl_analytics import settings
from jsonl_analytics.formats import commands
from jsonl_analytics.formats.options import OPTIONS
from jsonl_analytics.settings import CHOOSING, READING

ARGUMENTS, GENERAL, OUTPUT = "Arguments", "Options", "Output"

Paths = Annotated[
    list[str],
    Argument(metavar="PATH...", help="Files, folders, globs, archives or exports; - is standard input."),
]
Output = Annotated[
    str | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write an .html, .md or .json report, or a .csv or .tex table.",
        rich_help_panel=OUTPUT,
    ),
]
Full = Annotated[
    bool, Option("--full", help="Print every table, and not just the first screen.", rich_help_panel=OUTPUT)
]
Json = Annotated[bool, Option("--json", help="Print JSON.", rich_help_panel=OUTPUT)]
Format = Annotated[
    str | None,
    Option(
        "--format",
        metavar="NAME",
        help=f"{commands.NAMES_IN_HELP}. Detected by default.",
        rich_help_panel=READING,
    ),
]
NoText = Annotated[
    bool, Option("--no-text", help="Leave users' text out, for sharing.", rich_help_panel=OUTPUT)
]
Common = Annotated[
    bool, Option("--common", help="If the runs differ in text or items, use the part that they share.")
]
Allow = Annotated[
    list[str] | None,
    Option("--allow", metavar="CODE", help="Do not fail on this warning. May be repeated."),
]
Cluster = Annotated[
    str | None,
    Option(
        "--cluster",
        metavar="ADDRESS",
        help="Run on the Dask scheduler at this address.",
        rich_help_panel=READING,
    ),
]
Schema = Annotated[
    str | None,
    Option(
        "--schema",
        metavar="FILE|infer",
        help="Read any records, under this JSON Schema or an inferred one.",
        rich_help_panel=READING,
    ),
]
By = Annotated[
    list[str] | None,
    Option(
        "--by",
        metavar="KEY",
        help="Group by a column or a key, such as metadata.team. Repeat to cross keys.",
        rich_help_panel=CHOOSING,
    ),
]
SingleLabel = Annotated[
    bool, Option("--single-label", help="Each Lean judge names one category a problem; the others are NO.")
]


def keys_of(by: list[str] | None) -> list[str] | None:
    return [key.strip() for key in ",".join(by).split(",")] if by else None


def taken_by(
    function: Callable[..., object], dataset: "ja.Dataset", arguments: dict[str, Any]
) -> dict[str, Any]:
    """Give the arguments that are set, and refuse any that the function for the dataset's format lacks."""
    in_use = {name: value for name, value in arguments.items() if value}
    for name in in_use:
        if name not in inspect.signature(function).parameters:
            raise ja.UsageError(f"--{name.replace('_', '-')} does not apply to the {dataset.format} format")
    return in_use


def with_declared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each declared option that it takes. The values go to its `**declared`."""

    @wraps(command)
    def with_flags(**arguments: Any) -> None:
        command(**arguments)

    # Typer builds a command from its function's signature.
    flags = [_flag_for(option) for option in OPTIONS.values() if command.__name__ in option.commands]
    parameters = inspect.signature(command).parameters.values()
    named = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in parameters
        if parameter.kind is not parameter.VAR_KEYWORD
    ]
    with_flags.__signature__ = inspect.Signature([*named, *flags])  # type: ignore[attr-defined]
    return with_flags


def _flag_for(option: settings.Option[Any]) -> inspect.Parameter:
    flag = Option(
        option.flag,
        metavar=option.metavar,
        min=option.least,
        help=option.help,
        rich_help_panel=option.heading,
    )
    value: Any = GenericAlias(list, option.value_type) if option.is_repeatable else option.value_type
    default = False if option.value_type is bool else None
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[value, flag]
    )


def split(declared: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the options for reading, and then those for the command's own function."""
    for_reading = {name: value for name, value in declared.items() if OPTIONS[name].is_for_reading}
    for_command = {
        name: value for name, value in declared.items() if name not in for_reading and _is_set(name, value)
    }
    return for_reading, for_command


def _is_set(name: str, value: Any) -> bool:
    """Any format takes an option's usual value, as if the option were left out."""
    return value is not None and value is not False and value != OPTIONS[name].usual


def tables_for(declared: Iterable[str]) -> list[str]:
    return [table for name in declared for table in OPTIONS[name].needs_tables]


def headings() -> list[str]:
    """Give the headings of `--help`, in order."""
    return list(
        dict.fromkeys(
            [ARGUMENTS, GENERAL, OUTPUT, CHOOSING, READING, *(option.heading for option in OPTIONS.values())]
        )
    )


def parameters_under(heading: str, parameters: Iterable[Any]) -> list[Any]:
    """The declared options come before a command's own."""
    listed = [parameter for parameter in parameters if heading_of(parameter) == heading]
    return sorted(listed, key=lambda parameter: parameter.name not in OPTIONS)


def heading_of(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return ARGUMENTS
    return getattr(parameter, "rich_help_panel", None) or GENERAL


def _help_record(parameter: Any, ctx: Any) -> tuple[str, str] | None:
    """Typer would add an argument's Python type to its placeholder."""
    if heading_of(parameter) == ARGUMENTS:
        return parameter.metavar, parameter.help
    record: tuple[str, str] | None = parameter.get_help_record(ctx)
    return record


class GroupedCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(argument.metavar for argument in parameters_under(ARGUMENTS, self.params))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for heading in headings():
            parameters = parameters_under(heading, self.get_params(ctx))
            if records := [record for parameter in parameters if (record := _help_record(parameter, ctx))]:
                with formatter.section(heading):
                    formatter.write_dl(records)
