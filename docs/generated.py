"""A hook for MkDocs, which fills in each command's --help and the README's comparison."""

import html
import inspect
from itertools import groupby
from pathlib import Path

import typer.main

from dimorph.cli.main import app

README = Path(__file__).parents[1] / "README.md"


def on_page_markdown(markdown, **_):
    commands = "\n".join(sections("dimorph", typer.main.get_command(app)))
    comparison = README.read_text(encoding="utf-8").split("## How it compares")[1].split("\n## ")[0]
    table = "\n".join(line for line in comparison.splitlines() if line.startswith("|"))
    markdown = markdown.replace("<!-- the comparison -->", table)
    return markdown.replace("<!-- the commands -->", commands)


def sections(name, command):
    if hasattr(command, "commands"):
        for word, subcommand in command.commands.items():
            yield from sections(f"{name} {word}", subcommand)
        return
    yield f"## `{name}`\n\n{inspect.cleandoc(command.help)}"
    for title, parameters in groupby(sorted(command.params, key=panel_order(command)), panel):
        yield f"\n| {title} | Meaning |\n|---|---|"
        yield from map(row, parameters)
    yield ""


def panel(parameter):
    if parameter.param_type_name == "argument":
        return "Argument"
    return parameter.rich_help_panel or "Option"


def panel_order(command):
    titles = [panel(parameter) for parameter in command.params]
    return lambda parameter: titles.index(panel(parameter))


def row(parameter):
    usage = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "option":
        usage = parameter.opts[0] if parameter.is_flag else f"{parameter.opts[0]} {usage}"
    text = html.escape(parameter.help or "", quote=False).replace("|", "&#124;")
    text = text.replace("*", "&#42;").replace("\n", " ")
    if parameter.default is not None and not isinstance(parameter.default, bool):
        text += f" The default is {parameter.default}."
    return f"| `{usage}` | {text} |"
