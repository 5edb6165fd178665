"""`--help`, with the options under headings."""

from typing import Any

from typer.core import TyperCommand

OWN = "Options"
GROUPS = {
    "Output": ("--output", "--json", "--full", "--no-text"),
    "Choosing and grouping records": ("--where", "--join", "--by"),
    "Reading": ("--schema", "--format", "--merge", "--cluster"),
    "LM Challenge logs": ("--select", "--completion-choices", "--challenge", "--keep"),
    "API traffic": (
        "--prices",
        "--since",
        "--until",
        "--model",
        "--tz",
        "--drop-repeats",
        "--whole-threads",
        "--holdout",
    ),
}


def group_of(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return "Arguments"
    return next((group for group, names in GROUPS.items() if set(names) & set(parameter.opts)), OWN)


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        for group in ("Arguments", OWN, *GROUPS):
            parameters = (own for own in self.get_params(ctx) if group_of(own) == group)
            if records := [record for own in parameters if (record := own.get_help_record(ctx))]:
                with formatter.section(group):
                    formatter.write_dl(records)
