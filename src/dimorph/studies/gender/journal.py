"""Finished work on disk, so that an interrupted study resumes."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any


class Journal:
    """Results by key, one line of JSON each. With no path, it keeps them in memory only."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.entries: dict[str, Any] = {}
        if path and path.exists():
            for line in path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a line that a crash cut short
                    self.entries.update(json.loads(line))

    def add(self, key: str, result: Any) -> None:
        self.entries[key] = result
        if self.path:
            with self.path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps({key: result}))
