"""Plugins in plain Python files, which travel to workers as source text."""

from __future__ import annotations

import hashlib
import linecache
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from sage_bench.errors import InputError


@dataclass(frozen=True)
class PluginFile:
    path: Path
    source: str

    @classmethod
    def read(cls, path: Path) -> PluginFile:
        try:
            return cls(path.resolve(), path.read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read the plugin file {path}: {error}") from error

    @property
    def name(self) -> str:
        return self.path.name

    def load(self) -> ModuleType:
        """Run the source once per process, as a module named after its content."""
        name = f"sage_plugin_{hashlib.sha256(self.source.encode()).hexdigest()[:16]}"
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)  # pydantic looks annotations up there
            vars(module).update(__file__=str(self.path), __source__=self.source)
            linecache.checkcache(str(self.path))
            try:
                exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]
