"""Finding methods: installed plugins, plugin files, and classes passed from Python."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

import pluggy

from sage_bench import hookspecs
from sage_bench.contracts import KINDS, Method
from sage_bench.errors import InputError, describe, nearest_choice
from sage_bench.plugins.files import PluginFile

HOOKS = [f"sage_{kind}" for kind in KINDS]


def kind_named(word: str, others: Iterable[str] = ()) -> str:
    """The kind that a user's word names, in the singular or the plural.

    `others` are the words that would have been valid too.
    """
    for kind, base in KINDS.items():
        if word.lower() in (kind, base.__name__.lower()):
            return kind
    hint = nearest_choice(word, [*KINDS, *others])
    raise InputError(f"There is no {'method or ' * bool(others)}kind of method {word!r}. {hint}")


@dataclass(frozen=True)
class Registered:
    """A method's class, and where it came from."""

    kind: str
    name: str
    cls: type[Method]
    package: str
    version: str = ""

    @property
    def summary(self) -> str:
        return inspect.cleandoc(self.cls.__doc__ or "").partition("\n")[0]


class Registry:
    """Every method that a suite can name. `files` are plugins in plain Python files."""

    def __init__(self, files: Iterable[Path | str] = ()):
        self.methods: dict[str, dict[str, Registered]] = {kind: {} for kind in KINDS}
        self.broken: list[str] = []
        """One sentence for each installed plugin that could not be loaded."""
        self.files = [PluginFile.read(path) for path in dict.fromkeys(map(Path, files))]
        for point in entry_points(group="sage_bench"):
            package, version = (point.dist.name, point.dist.version) if point.dist else ("", "")
            try:
                self._offer(point.load(), package, version)
            except InputError:
                raise
            except (Exception, SystemExit) as error:
                self.broken.append(
                    f"The plugin {package} ({point.value}) failed to load: {describe(error)}"
                )
        for file in self.files:
            try:
                if not self._offer(file.load(), file.name):
                    raise InputError(
                        f"The plugin {file.name} has no hook. Put @sb.hookimpl above one of: "
                        f"{', '.join(HOOKS)}."
                    )
            except InputError:
                raise
            except (Exception, SystemExit) as error:
                message = f"The plugin {file.name} failed to load: {describe(error)}"
                raise InputError(message) from error

    def find(self, name: str, kinds: Iterable[str] = KINDS, place: str = "") -> list[Registered]:
        """The methods of these kinds that have this name; at least one."""
        kinds = list(kinds)
        if found := [self.methods[kind][name] for kind in kinds if name in self.methods[kind]]:
            return found
        if other := next((kind for kind in KINDS if name in self.methods[kind]), None):
            hint = f"It is one of the {other}."
        else:
            hint = nearest_choice(name, (known for kind in kinds for known in self.methods[kind]))
        what = " or ".join(KINDS[kind].__name__.lower() for kind in kinds)
        message = f"there is no {what} named {name!r}. {hint}"
        raise InputError("\n".join([f"{place}: {message}" if place else message, *self.broken]))

    def default(self, kind: str) -> str:
        """The name of the model or track that a suite gets if it names none."""
        named = (m for m in self.methods[kind].values() if vars(m.cls).get("default"))
        if (method := min(named, key=lambda m: m.package != "sage-bench", default=None)) is None:
            raise InputError(
                "\n".join([f"no plugin offers a default among the {kind}.", *self.broken])
            )
        return method.name

    def adopt(self, cls: type[Method]) -> Registered:
        """Register a class passed from Python, unless it is known."""
        return self._add(self.identify(cls))

    def identify(self, cls: type[Method]) -> Registered:
        """A class's kind and name. An unregistered `MyIdea` is called `my-idea`."""
        kind = next((kind for kind, base in KINDS.items() if issubclass(cls, base)), None)
        if kind is None:
            raise InputError(f"{cls.__name__} must subclass sb.Defense, sb.Attack or another kind.")
        if known := next((m for m in self.methods[kind].values() if m.cls is cls), None):
            return known
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()
        return Registered(kind, name, cls, cls.__module__)

    def _offer(self, plugin: ModuleType, package: str, version: str = "") -> bool:
        """Register what a plugin's hooks give, and say whether it has any."""
        manager = pluggy.PluginManager("sage_bench")
        manager.add_hookspecs(hookspecs)
        try:
            manager.register(plugin, package)
        except pluggy.PluginValidationError as error:
            raise InputError(str(error)) from error
        callers = manager.get_hookcallers(plugin) or []
        if misspelt := [caller.name for caller in callers if not caller.has_spec()]:
            raise InputError(
                f"The plugin {package} has an unknown hook {misspelt[0]!r}. "
                f"{nearest_choice(misspelt[0], HOOKS)}"
            )
        for kind, base in KINDS.items():
            for offered in getattr(manager.hook, f"sage_{kind}")():
                if not isinstance(offered, Mapping) or not all(
                    isinstance(name, str) and isinstance(cls, type) and issubclass(cls, base)
                    for name, cls in offered.items()
                ):
                    raise TypeError(
                        f"sage_{kind} must map names to subclasses of sb.{base.__name__}"
                    )
                for name, cls in offered.items():
                    self._add(Registered(kind, name, cls, package, version))
        return bool(callers)

    def _add(self, method: Registered) -> Registered:
        known = self.methods[method.kind].setdefault(method.name, method)
        if known.cls is not method.cls:
            raise InputError(
                f"Both {known.package} and {method.package} have {method.name!r} among their "
                f"{method.kind}. Rename one."
            )
        return known
