"""Runs the manual's examples: each `console` command and each `python` block, page by page."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from dimorph.cli.main import app, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NEEDS_OPENFOAM = "<!-- needs OpenFOAM -->"


def examples(page):
    text = page.read_text(encoding="utf-8")
    blocks = re.findall(r"^```(console|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    marks = [pytest.mark.openfoam] if NEEDS_OPENFOAM in text else []
    return pytest.param(blocks, id=page.relative_to(ROOT).as_posix(), marks=marks)


def run_command(command, capsys):
    program, *arguments = shlex.split(command, comments=True)
    if program == "dimorph":
        assert run(arguments) == 0, f"{command}\n{capsys.readouterr().err}"
    elif program == "python" or shutil.which(program):
        subprocess.run([sys.executable if program == "python" else program, *arguments], check=True)
    else:
        pytest.skip(f"needs {program}")


@pytest.mark.parametrize("blocks", [page for page in map(examples, PAGES) if page.values[0]])
def test_examples(blocks, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dimorph.evolution.engine.DEFAULT_EVALUATIONS", 50_000)
    namespace = {}
    for language, code in blocks:
        if language == "python":
            exec(code, namespace)
        else:
            for command in re.findall(r"^\$ (.*)", code.replace("\\\n", ""), re.MULTILINE):
                run_command(command, capsys)


def test_every_option_has_help():
    commands = [typer.main.get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert [option.name for option in command.params if not option.help] == []


def test_the_readmes_links_lead_somewhere():
    """MkDocs checks those of the manual."""
    for link in re.findall(r"\]\(([\w./-]+)[#)]", PAGES[0].read_text(encoding="utf-8")):
        assert (ROOT / link).exists(), link
