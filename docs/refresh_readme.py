"""Runs the README's example again, and renews its output and its picture.

python docs/refresh_readme.py
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FIT = "-m dimorph fit examples/pipe.csv --seed 1 --report docs/figures/pipe.png --force"
SHOWN = ("dp = ", "Size ", "Noise: ", "The formula ")

output = subprocess.check_output([sys.executable, *FIT.split()], cwd=ROOT, encoding="utf-8")
lines = "".join(line for line in output.splitlines(keepends=True) if line.startswith(SHOWN))
readme = (ROOT / "README.md").read_text(encoding="utf-8")
readme = re.sub(r"(?s)(?<=```text\n).*?(?=```)", lambda _: lines, readme, count=1)
(ROOT / "README.md").write_text(readme, encoding="utf-8")
