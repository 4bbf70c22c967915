"""The disk cache, on a copy of the compile policy with two tiny kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dimorph.kernels import jit

CALLEE = "from kernels.jit import helper\n@helper\ndef top(): return {}\n"
CALLER = """
from kernels.callee import top
from kernels.jit import is_compiled, kernel

@kernel
def ratio(x): return top() / x

print(is_compiled(ratio), ratio(2.0), ratio(0.0), sum(ratio.stats.cache_hits.values()))
"""


@pytest.fixture
def source(tmp_path):
    for folder in ("kernels", "formula"):
        (tmp_path / "source" / folder).mkdir(parents=True)
    (tmp_path / "source/formula/operators.py").touch()
    shutil.copy(jit.__file__, tmp_path / "source/kernels")
    (tmp_path / "source/kernels/callee.py").write_text(CALLEE.format(1.0))
    (tmp_path / "source/kernels/caller.py").write_text(CALLER)
    return tmp_path / "source"


def run(source, cache):
    command = [sys.executable, "-B", "-W", "error::UserWarning", "-c", "import kernels.caller"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(source)}
    return subprocess.check_output(command, env=environment, text=True).strip()


def test_the_cache_is_used_until_a_callee_changes(source, tmp_path):
    assert run(source, tmp_path / "cache") == "False 0.5 inf 0"
    assert run(source, tmp_path / "cache") == "True 0.5 inf 1"
    (source / "kernels/callee.py").write_text(CALLEE.format(3.0))
    assert run(source, tmp_path / "cache") == "False 1.5 inf 0"


def test_it_compiles_uncached_where_no_folder_is_writable(source, tmp_path):
    blocked = Path(tmp_path, "a file")  # unlike a folder's permissions, this also stops root
    blocked.touch()
    assert run(source, blocked) == "False 0.5 inf 0"
    assert not list(tmp_path.rglob("*.nb[ic]"))
