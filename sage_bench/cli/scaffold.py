"""Writing a new plugin package from the templates. That of its suite is with the suites."""

import importlib.util
import keyword
import re
from pathlib import Path

import jinja2

from sage_bench.contracts import KINDS
from sage_bench.engine.suite import SHIPPED
from sage_bench.errors import InputError
from sage_bench.plugins.registry import Registry
from sage_bench.results import RESERVED


def new_plugin(folder: Path, kind: str) -> list[Path]:
    """Write a package whose one working method is named after `folder`. Gives its files."""
    name = folder.name
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name, re.IGNORECASE | re.ASCII):
        raise InputError(f"Cannot name a plugin {name!r}. Use letters, digits and -, as my-idea.")
    words = re.split("[-_]", name.lower())
    module = "_".join(["sage", *words])
    if name in RESERVED or name in Registry().methods[kind] or importlib.util.find_spec(module):
        raise InputError(f"The name {name!r} is taken. Choose another.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists. Choose another name, or move it away.")
    cls, singular = "".join(map(str.capitalize, words)), KINDS[kind].__name__
    if keyword.iskeyword(cls) or cls == "Path":
        cls += singular
    loader = jinja2.FileSystemLoader([Path(__file__).with_name("templates"), SHIPPED])
    templates = jinja2.Environment(loader=loader, keep_trailing_newline=True, trim_blocks=True)
    values = {"name": name, "module": module, "cls": cls, "kind": kind}
    files = {
        f"{module}.py": f"{singular.lower()}.py",
        f"tests/test_{module}.py": "test.py",
        "pyproject.toml": "pyproject.toml",
        "suite.toml": "plugin.toml",
        "README.md": "README.md",
    }
    (folder / "tests").mkdir(parents=True)
    for file, template in files.items():
        text = templates.get_template(f"{template}.jinja").render(values)
        (folder / file).write_text(text, encoding="utf-8")
    return [folder / file for file in files]
