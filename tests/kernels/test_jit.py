"""The disk cache, on a copy of the compile policy with tiny kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dimorph.kernels import jit

CALLEE = "from dimorph.kernels.jit import helper\n@helper\ndef top(): return {}\n"
CALLER = """
from dimorph.kernels.inner.callee import top
from dimorph.kernels.jit import is_compiled, kernel, separate

@separate
def idle(n): pass

@kernel
def ratio(x):
    idle(1)
    return top() / x

print(is_compiled(ratio), ratio(2.0), ratio(0.0), sum(ratio.stats.cache_hits.values()))
"""


@pytest.fixture
def source(tmp_path):
    package = tmp_path / "source/dimorph"
    for folder in ("kernels/inner", "formula"):
        (package / folder).mkdir(parents=True)
    for empty in ("__init__.py", "formula/operators.py"):
        (package / empty).touch()
    shutil.copytree(Path(jit.__file__).parent, package / "kernels/jit")
    (package / "kernels/inner/callee.py").write_text(CALLEE.format(1.0))
    (package / "kernels/caller.py").write_text(CALLER)
    return package


def run(source, cache, first="pass"):
    code = f"{first}; import dimorph.kernels.caller"
    command = [sys.executable, "-B", "-W", "error::UserWarning", "-c", code]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(source.parent)}
    return subprocess.check_output(command, env=environment, text=True).strip()


def test_an_untested_numba_gets_only_its_public_interface(source, tmp_path):
    (source / "kernels/jit/internal.py").write_text("raise ImportError")
    later = "import numba; numba.version_info = numba.version_info._replace(short=(0, 99))"
    assert run(source, tmp_path / "cache", later) == "False 0.5 inf 0"
    assert run(source, tmp_path / "cache", later) == "True 0.5 inf 1"


def test_the_cache_is_used_until_a_callee_in_any_subfolder_changes(source, tmp_path):
    assert run(source, tmp_path / "cache") == "False 0.5 inf 0"
    assert run(source, tmp_path / "cache") == "True 0.5 inf 1"
    (source / "kernels/inner/callee.py").write_text(CALLEE.format(3.0))
    assert run(source, tmp_path / "cache") == "False 1.5 inf 0"


def test_it_compiles_uncached_where_no_folder_is_writable(source, tmp_path):
    blocked = Path(tmp_path, "a file")  # unlike a folder's permissions, this also stops root
    blocked.touch()
    assert run(source, blocked) == "False 0.5 inf 0"
    assert not list(tmp_path.rglob("*.nb[ic]"))


@pytest.mark.parametrize(("suffix", "kept"), [("nbi", 0), ("nbc", 100)])
def test_a_damaged_file_is_replaced(source, tmp_path, suffix, kept):
    run(source, tmp_path / "cache")
    files = list(tmp_path.rglob(f"*.{suffix}"))
    assert len(files) == 2
    for path in files:
        path.write_bytes(path.read_bytes()[:kept])
    assert run(source, tmp_path / "cache").endswith("0.5 inf 0")
    assert run(source, tmp_path / "cache") == "True 0.5 inf 1"


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX limit on the size of a file")
def test_it_compiles_uncached_on_a_full_disk(source, tmp_path):
    room_for_an_index = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2500, 2500))"
    assert run(source, tmp_path / "cache", room_for_an_index) == "False 0.5 inf 0"
    assert not list(tmp_path.rglob("*.nb[ic]"))


def test_each_type_of_processor_has_its_own_folder(source, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")  # so that LLVM never sees these names
    for name in ("one", "other"):
        host = f"import llvmlite.binding as b; b.get_host_cpu_name = lambda: {name!r}"
        assert run(source, tmp_path / "cache", host) == "False 0.5 inf 0"
    assert len(list(tmp_path.glob("cache/dimorph/*"))) == 2
