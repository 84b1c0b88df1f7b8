"""Hashes of the code behind a step, so that no change is answered from the cache."""

from __future__ import annotations

import ast
import importlib.metadata
import importlib.util
import platform
import sys
import uuid
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from sage_bench import contracts
from sage_bench.data.meters import quirks
from sage_bench.engine.steps import digest

CORE = Path(contracts.__file__).parent
VIEWS = {"cli", "report", "guard", "testing.py"}
"""Parts of the core that no step runs."""
LIBRARIES = (
    "torch",
    "numpy",
    "scipy",
    "pandas",
    "scikit-learn",
    "pyarrow",
    "pydantic",
    "onnxruntime",
)
UNSAVED = "unsaved"

_providers = cache(importlib.metadata.packages_distributions)


@cache
def environment() -> dict[str, Any]:
    """What every step depends on. Equal environments give equal results on one kind of device."""
    files = sorted(p for p in CORE.rglob("*.py") if p.relative_to(CORE).parts[0] not in VIEWS)
    code = digest([path.read_text(encoding="utf-8") for path in files] + [repr(quirks())])
    return {
        "sage-bench": importlib.metadata.version("sage-bench"),
        "code": code + _unless_edited(files),
        "python": ".".join(platform.python_version_tuple()[:2]),
        "libraries": {name: importlib.metadata.version(name) for name in LIBRARIES},
    }


def method_code(cls: type) -> str:
    """A hash of a method's module, the modules of its own that it imports, and its libraries.

    Where the code that runs may not be the code on disk, a token follows that is always new. A
    class from a script, a notebook or a function can read any variable, so it has only a token.
    """
    parts: dict[str, str] = {}
    files: list[Path] = []
    for base in cls.__mro__:
        name = base.__module__
        if not issubclass(base, contracts.Method) or name.startswith("sage_bench."):
            continue
        module = sys.modules.get(name)
        if source := getattr(module, "__source__", None):  # a `PluginFile`
            parts[name] = source
            for imported in _imports(source, ""):
                _visit(imported, "", parts, files)
        elif (
            name == "__main__"
            or getattr(module, "__spec__", None) is None
            or "<locals>" in base.__qualname__
        ):
            return f"{UNSAVED}+{uuid.uuid4().hex}"
        else:
            _visit(name, name.partition(".")[0], parts, files)
    return digest([cls.__qualname__, sorted(parts.items())]) + _unless_edited(files)


def same(planned: str, here: str) -> bool:
    """Whether two processes have the same code on disk."""
    return planned.partition("+")[0] == here.partition("+")[0]


def in_doubt(code: str) -> bool:
    """Whether the process that made this hash may be running other code than is on disk."""
    return "+" in code


def difference(planned: dict[str, Any]) -> str:
    """How this process's environment differs from the one that a plan was keyed with."""
    here = environment()
    wanted, found = (side["libraries"] | {"python": side["python"]} for side in (planned, here))
    for name, version in wanted.items():
        if found.get(name) != version:
            return f"it has {name} {found.get(name)}, not {version}."
    return "" if same(planned["code"], here["code"]) else "its sage-bench is other code."


def _unless_edited(files: list[Path]) -> str:
    """Nothing, unless a file is newer than this process: then a token that no other key has."""
    if all(path.stat().st_mtime < contracts.IMPORTED_AT for path in files):
        return ""
    return f"+{uuid.uuid4().hex}"


def _visit(name: str, package: str, parts: dict[str, str], files: list[Path]) -> None:
    """Add a module's source to `parts`, and follow its imports; for a library, add its version."""
    top, *rest = name.split(".")
    if name in parts or top in {*sys.stdlib_module_names, "sage_bench"}:
        return
    if top in LIBRARIES or top == "__main__" or (spec := importlib.util.find_spec(top)) is None:
        return
    root = Path(next(iter(spec.submodule_search_locations or []), spec.origin or ""))
    if top != package and (version := _library_version(top, root.parent, package)):
        parts[top] = version
        return
    path = root.joinpath(*rest)
    for file in (path / "__init__.py", path.with_suffix(".py")):
        if file.is_file():
            parts[name] = source = importlib.util.decode_source(file.read_bytes())
            files.append(file)
            parent = name if file.name == "__init__.py" else name.rpartition(".")[0]
            for imported in _imports(source, parent):
                _visit(imported, package, parts, files)
            return


@cache
def _library_version(module: str, folder: Path, package: str) -> str:
    """Empty for the user's own code: what is editable, not installed, or shipped with `package`."""
    providers = set(_providers().get(module, [])) - set(_providers().get(package, []))
    if not any(folder.glob("*.dist-info")):
        return ""
    return " ".join(sorted(map(_release, providers)))


def _release(name: str) -> str:
    """What came from a folder or a repository can change and keep its version. Its files tell."""
    installed = importlib.metadata.distribution(name)
    if installed.read_text("direct_url.json") is None:
        return installed.version
    sources = (file for file in installed.files or () if file.suffix == ".py")
    return digest([installed.version, sorted(file.hash.value for file in sources if file.hash)])


@cache
def _imports(source: str, package: str) -> list[str]:
    """Every module that `source` may import, inside functions too."""
    names: list[str] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            for alias in node.names:  # `import a.b` gives access to all of `a`
                names += accumulate(alias.name.split("."), "{}.{}".format)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names
