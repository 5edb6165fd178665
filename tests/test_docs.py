"""The manual is complete, and its examples and the notebooks run."""

import doctest
import inspect
import re
import shlex
import shutil

import nbformat
import polars as pl
import pytest
import reference
import typer
from nbclient import NotebookClient
from support import ROOT

import jsonl_analytics as ja
from jsonl_analytics.cli.app import build_app
from jsonl_analytics.formats.registry import FORMATS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_examples_run_and_links_resolve(cli, path, tmp_path, monkeypatch):
    import duckdb

    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    text, names = path.read_text("utf-8"), {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M):
        if language == "python":
            exec(code, names)
        elif language == "json":
            (tmp_path / "sample.jsonl").write_text(code, "utf-8")
        elif language == "sql":
            assert all(duckdb.sql(statement).fetchall() for statement in code.split(";") if statement.strip())
        elif language == "console":
            for command, shown in re.findall(r"^\$ jsonl-analytics (.*)\n((?:(?!\$ ).*\n)*)", code, re.M):
                result = cli(*shlex.split(command))
                assert result.code == ("Failed:" in shown), result.err
                assert all(
                    line.split() in map(str.split, (result.out + result.err).splitlines())
                    for line in shown.splitlines()
                    if line != "…"
                )
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text):
        linked = path.parent / target if target else path
        assert linked.exists() and (not anchor or anchor in anchors_of(linked)), (target, anchor)


def test_every_issue_code_has_a_cause_and_a_remedy():
    listed = re.findall(r"^\| `(\w+)` \| (error|warning) \| .+ \| .+ \|$", page("issue-codes.md"), re.M)
    declared = {}
    for format in FORMATS.values():
        declared |= dict.fromkeys(format.rules.errors, "error") | dict.fromkeys(
            format.rules.warnings, "warning"
        )
    assert dict(listed) == declared
    source = "".join(path.read_text("utf-8") for path in (ROOT / "jsonl_analytics").rglob("*.py"))
    assert set(re.findall(r'(?:Fault|Broken)\(\s*"(\w+)"', source)) <= dict(listed).keys()


@pytest.mark.parametrize("name", reference.PAGES)
def test_generated_pages_are_current(name):
    assert page(name) == reference.PAGES[name](), "run: python docs/reference.py"


def test_every_option_has_help_and_every_public_name_a_docstring():
    for command in typer.main.get_command(build_app()).commands.values():
        assert "Examples:" in command.help and all(parameter.help for parameter in command.params)
    for module in (ja, ja.lmchallenge, ja.lean, ja.mistral, ja.custom):
        assert all(inspect.getdoc(getattr(module, name)) for name in dir(module))


@pytest.mark.parametrize("name", [name for name, member in reference.members() if inspect.isfunction(member)])
def test_a_docstring_names_each_argument_and_has_an_example_that_runs(name, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    function = dict(reference.members())[name]
    text = inspect.getdoc(function)
    declared = inspect.getargs(function.__code__)
    arguments = {*declared.args, declared.varargs} - {"self", None}
    assert [argument for argument in arguments if f"`{argument}`" not in text] == []
    example = doctest.DocTestParser().get_doctest(text, {"ja": ja, "pl": pl}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name)
def test_notebook(path):
    notebook = nbformat.read(path, as_version=4)
    assert any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": path.parent}}).execute()
