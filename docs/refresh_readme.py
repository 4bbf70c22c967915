"""Runs the README's example again, and renews its output and the picture of its report.

python docs/refresh_readme.py   (needs Playwright, and chromium on the PATH)
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]

readme = (ROOT / "README.md").read_text(encoding="utf-8")
(example,) = re.finditer(r"```console\n\$ (dimorph fit .*)\n([^`]*)```", readme)
with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    shutil.copytree(ROOT / "examples", Path(folder, "examples"))
    command = [sys.executable, "-m", *shlex.split(example[1])]
    for _ in range(2):  # the first may have to compile
        output = subprocess.check_output(
            command, cwd=folder, stderr=subprocess.STDOUT, encoding="utf-8"
        )
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1100, "height": 985})
    page.goto(Path(folder, "pipe.html").as_uri())
    page.screenshot(path=ROOT / "docs" / "figures" / "report.png")
readme = readme[: example.start(2)] + output + readme[example.end(2) :]
(ROOT / "README.md").write_text(readme, encoding="utf-8")
