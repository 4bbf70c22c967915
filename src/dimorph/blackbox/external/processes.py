"""A solver's processes, which must outlive neither their run nor the process that started them."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO, Any

import psutil

INTERRUPTED = 0xC000013A  # the status of a Windows program that Ctrl-C ended
_NEW_GROUP = 0x200  # on Windows, Ctrl-C does not reach a new process group

# This program kills the solver when its own input closes, as that does however its parent dies.
_WATCHDOG = """
import sys
sys.stdin.read()
sys.path[:] = sys.argv[2:]
from dimorph.blackbox.external.processes import kill_tree
kill_tree(int(sys.argv[1]))
"""


@contextmanager
def running(
    command: Sequence[str], folder: Path, variables: Mapping[str, str], files: Sequence[IO[bytes]]
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a command in the folder. When the context ends, none of its processes is left.

    `files` get its output and its errors. It has this process's environment, and the `variables`.
    """
    environment = {**os.environ, **variables}
    local = "/" in command[0] or os.sep in command[0]  # Windows would look in our own folder
    program = str(folder / command[0]) if local else command[0]
    # Windows itself adds only .exe to a name, and so would not find a .bat.
    program = shutil.which(program, path=environment.get("PATH")) or program
    words = [program, *command[1:]]
    process = _start(
        words, cwd=folder, env=environment, stdin=DEVNULL, stdout=files[0], stderr=files[1]
    )
    try:
        # -I and -S keep the user's Python setup out, so the path to import from is passed along.
        watch = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(process.pid), *sys.path]
        with _start(watch, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL) as watchdog:
            try:
                yield process
            finally:
                watchdog.kill()
    finally:
        kill_tree(process.pid, process.poll() is None)
        process.wait()


def _start(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Returns a process started apart from the terminal, so that Ctrl-C does not fail the run."""
    flags = _NEW_GROUP if sys.platform == "win32" else 0
    return subprocess.Popen(command, start_new_session=True, creationflags=flags, **options)


def kill_tree(pid: int, alive: bool = True) -> None:
    """Ends the process group, and any child that left it, as the ranks of MPI do."""
    family = []
    if alive:  # else its id may by now be another process's
        with suppress(psutil.Error):
            parent = psutil.Process(pid)
            family = [parent, *parent.children(recursive=True)]
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    for member in family:
        with suppress(psutil.Error):
            member.kill()
