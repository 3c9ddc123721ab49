"""Finding the user's Python modules, and what they import, without running them."""

import ast
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple, Protocol, TypeGuard

# A process must hold one copy of each of these, even if it is run from a source checkout.
_SHARED = {"__main__", "varinf", "jax", "jaxlib", "numpy", "scipy", "optax"}
_DYNAMIC_IMPORTS = {"import_module", "__import__", "resolve_name"}


class Finder(Protocol):
    """A member of `sys.meta_path`."""

    def find_spec(self, name: str, path: None, /) -> ModuleSpec | None: ...


class Module(NamedTuple):
    """A module as it was when it was read.

    Attributes:
        file: where it was read from; None for a package without an `__init__.py`.
        folders: where its submodules are; None unless it is a package.
    """

    file: str | None
    content: bytes
    folders: list[str] | None

    @classmethod
    def read(cls, spec: ModuleSpec) -> "Module":
        folders = spec.submodule_search_locations
        file = spec.origin if spec.has_location else None
        # A zip archive on the path has a loader that reads its files.
        read = getattr(spec.loader, "get_data", lambda file: Path(file).read_bytes())
        content = read(file) if file else b""
        return cls(file, content, None if folders is None else list(folders))

    @property
    def is_compiled(self) -> bool:
        return self.file is not None and not self.file.endswith(".py")


def is_users(spec: ModuleSpec, config_folder: Path) -> bool:
    """Whether a top-level module is the user's, as opposed to Python's or an installed one."""
    if spec.name in _SHARED:
        return False
    if spec.submodule_search_locations:
        location = next(iter(spec.submodule_search_locations))
    elif spec.has_location and spec.origin:
        location = spec.origin
    else:
        return False
    folder = Path(location).parent
    return folder == config_folder or not _holds_libraries(folder)


@cache
def _holds_libraries(folder: Path) -> bool:
    return (
        folder.is_relative_to(sysconfig.get_path("stdlib"))
        or folder.name in ("site-packages", "dist-packages")
        or any(folder.glob("*.dist-info"))
    )


def find_file(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    """The module or package of this name in these folders. A mere folder does not count."""
    spec = PathFinder.find_spec(name, folders)
    return spec if spec is not None and spec.has_location else None


def find_top_level(name: str, config_folder: Path, finders: Sequence[Finder]) -> ModuleSpec | None:
    """What `finders` give for this name, except that no file beside the config hides a library."""
    if find_file(name, [str(config_folder)]):
        other_folders = [path for path in sys.path if Path(path).resolve() != config_folder]
        elsewhere = find_file(name, other_folders)
        if elsewhere and not is_users(elsewhere, config_folder):
            return elsewhere
    specs = (finder.find_spec(name, None) for finder in finders)
    return next(filter(None, specs), None)


class Imports(NamedTuple):
    """The absolute names that a module may import, at its top or inside its functions.

    Attributes:
        stated: those in its import statements. `from a import b` gives both `a` and `a.b`.
        starred: the modules of its `from a import *`, which may import any submodule of `a`.
        computed: if it calls `import_module` or the like, each text in it that could be a module's
            name, and each module beside it.
    """

    stated: list[str]
    starred: list[str]
    computed: list[str]


def imports_of(name: str, module: Module) -> Imports:
    """Read from the module's source."""
    found = Imports([], [], [])
    if module.file is None or module.is_compiled:
        return found
    try:
        nodes = list(ast.walk(ast.parse(module.content)))
    except (SyntaxError, ValueError):  # It cannot run, so it imports nothing.
        return found
    package = name if module.folders is not None else name.rpartition(".")[0]
    for node in nodes:
        if isinstance(node, ast.Import):
            found.stated.extend(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # A relative import outside any package.
                origin = resolve_name("." * node.level + (node.module or ""), package)
                found.stated.append(origin)
                found.stated.extend(f"{origin}.{alias.name}" for alias in node.names)
                if node.names[0].name == "*":
                    found.starred.append(origin)
    if any(map(_names_a_dynamic_import, nodes)):
        texts = (node.value for node in nodes if isinstance(node, ast.Constant))
        found.computed.extend(filter(_could_name_a_module, texts))
        found.computed.extend(submodules(package, [str(Path(module.file).parent)]))
    return found


def _names_a_dynamic_import(node: ast.AST) -> bool:
    return any(getattr(node, field, None) in _DYNAMIC_IMPORTS for field in ("id", "attr", "name"))


def _could_name_a_module(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and all(part.isidentifier() for part in value.split("."))


def submodules(package: str, folders: Sequence[str]) -> Iterator[str]:
    """The names of all modules under a package's folders, at any depth."""
    for folder in folders:
        for found in pkgutil.iter_modules([folder]):
            name = f"{package}.{found.name}" if package else found.name
            yield name
            if found.ispkg:
                yield from submodules(name, [str(Path(folder, found.name))])
