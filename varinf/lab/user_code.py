"""The code that a config names as `module:function`.

Python keeps one module for each name, and trusts bytecode whose source has kept its size and
time. Either could run other code than the config means. So an experiment reads the user's modules
once, names its results after those bytes, and runs those same bytes in every process.
"""

import hashlib
import importlib
import inspect
import pickle
import pkgutil
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import TypeVar

from varinf._base.errors import InputError
from varinf.lab.modules import Module, find_file, find_top_level, imports_of, is_users, submodules

T = TypeVar("T")

# `sys.modules` and `sys.path` belong to the whole process, so threads take turns with them.
_IMPORT_SYSTEM = threading.RLock()
# The experiments whose imported modules a process keeps; a cluster may serve several at once.
_KEPT_EXPERIMENTS = 4


@dataclass
class _Imported:
    """What one experiment's code has added to this process: modules, and folders of `sys.path`."""

    modules: dict[str, ModuleType] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    active: bool = False


@lru_cache(maxsize=_KEPT_EXPERIMENTS)
def _imported(token: str) -> _Imported:
    return _Imported()


@dataclass(eq=False)
class UserCode:
    """The user's modules of one experiment. It is an import finder, and travels to the workers.

    Attributes:
        folder: the config's folder, which is searched first.
        modules: each of the user's modules that has been read so far.
        named: the top-level modules that the config names.
        token: tells this reading of the config from any other.
    """

    folder: Path
    modules: dict[str, Module] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def function(self, use: str) -> "UserFunction":
        """The function that `module:function` names."""
        importlib.invalidate_caches()
        module_name = use.partition(":")[0]
        top_level = module_name.partition(".")[0]
        self.named.add(top_level)
        if _lives_in_memory(top_level):
            import cloudpickle

            function = UserFunction(self, use, cloudpickle.dumps(pkgutil.resolve_name(use)))
        else:
            function = UserFunction(self, use)
        with self.active():
            self._refuse_if_hidden(top_level)
            function.resolve()
            if function.pickled or self._read(module_name) is None:
                self._note(sys.modules[module_name], function)
        return function

    def _note(self, module: ModuleType, function: "UserFunction") -> None:
        """Count in the digest a script or an installed module, neither of which is imported anew.

        A notebook has no file, and counts by the function itself.
        """
        file = getattr(module, "__file__", None)
        if file and Path(file).is_file():
            self.modules[function.use] = Module(file, Path(file).read_bytes(), None)
        else:
            self.modules[function.use] = Module(None, function.pickled, None)

    def digest(self) -> str:
        """Of the modules that have been imported, and of all that they could import later."""
        with self.active():
            searched: set[str] = set()
            while waiting := sorted(self.modules.keys() - searched):
                for name in waiting:
                    self._read_imports(name)
                searched.update(waiting)
        contents = sorted((name, module.content) for name, module in self.modules.items())
        return hashlib.sha256(repr(contents).encode()).hexdigest()

    def call(self, job: Callable[[], T]) -> T:
        """Do a job, during which imports give this experiment's modules."""
        if not self.named:
            return job()
        with self.active():
            return job()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put this experiment's modules in place of the caller's own, and restore those after."""
        with _IMPORT_SYSTEM:
            imported = _imported(self.token)
            if imported.active:
                yield
                return
            callers_modules = self._remove_users_modules()
            callers_path = list(sys.path)
            sys.modules.update(imported.modules)
            sys.path[:0] = imported.path or [str(self.folder)]
            sys.meta_path.insert(0, self)
            imported.active = True
            try:
                yield
            finally:
                imported.active = False
                imported.modules = self._remove_users_modules()
                kept = {str(self.folder), *(set(sys.path) - set(callers_path))}
                imported.path = [path for path in dict.fromkeys(sys.path) if path in kept]
                sys.meta_path.remove(self)
                sys.path[:] = callers_path
                sys.modules.update(callers_modules)

    def _remove_users_modules(self) -> dict[str, ModuleType]:
        names = list(sys.modules)
        users = {name for name in names if "." not in name and self._is_users_module(name)}
        return {name: sys.modules.pop(name) for name in names if name.partition(".")[0] in users}

    def _is_users_module(self, name: str) -> bool:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec is None or spec.name != name:  # An alias, such as `__main__`.
            return False
        return isinstance(spec.loader, _Loader) or is_users(spec, self.folder)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Python asks this first for each import, while the code is active."""
        if path is None and name not in self.modules:
            spec = self._find_top_level(name)
            if spec is None or not is_users(spec, self.folder):
                return spec
        elif path is not None and not self._is_users_module(name.partition(".")[0]):
            return None
        module = self._read(name, path)
        if module is None or module.is_compiled:
            return None
        spec = ModuleSpec(name, _Loader(name, module), origin=module.file)
        spec.has_location = module.file is not None
        spec.submodule_search_locations = module.folders and list(module.folders)
        return spec

    def _find_top_level(self, name: str) -> ModuleSpec | None:
        finders = [finder for finder in sys.meta_path if not isinstance(finder, UserCode)]
        return find_top_level(name, self.folder, finders)

    def _read(self, name: str, folders: Sequence[str] | None = None) -> Module | None:
        """A module, with the packages above it; None if it is missing, or is a library's."""
        if name in self.modules:
            return self.modules[name]
        package_name, _, last_name = name.rpartition(".")
        if package_name:
            package = self._read(package_name)
            folders = folders or (package and package.folders) or []
            spec = PathFinder.find_spec(last_name, folders)
        else:
            spec = self._find_top_level(name)
            if spec is not None and not is_users(spec, self.folder):
                spec = None
        if spec is None:
            return None
        self.modules[name] = Module.read(spec)
        return self.modules[name]

    def _read_imports(self, name: str) -> None:
        imports = imports_of(name, self.modules[name])
        for imported in imports.stated:
            self._refuse_if_hidden(imported.partition(".")[0])
        names = imports.stated + imports.computed
        for starred in imports.starred:
            package = self._read(starred)
            if package is not None and package.folders:
                names.extend(submodules(starred, package.folders))
        for imported in names:
            self._read(imported)

    def _refuse_if_hidden(self, name: str) -> None:
        beside = find_file(name, [str(self.folder)])
        if beside is None or name in ("varinf", "__main__"):
            return
        found = self._find_top_level(name)
        if found is not None and not is_users(found, self.folder) and found.origin != beside.origin:
            raise InputError(f"{beside.origin} has the name of the library {name}; rename it")


def _lives_in_memory(name: str) -> bool:
    """Whether a module is the running script or notebook, or was made by a program."""
    return name in sys.modules and (name == "__main__" or sys.modules[name].__spec__ is None)


class _Loader(SourceFileLoader):
    """Runs the source as it was read. It neither reads nor writes bytecode."""

    def __init__(self, name: str, module: Module) -> None:
        super().__init__(name, module.file or name)
        self.content = module.content

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.content, self.path, "exec", dont_inherit=True)


@dataclass(frozen=True, eq=False)
class UserFunction:
    """Stands for `module:function`, which each process looks up in the experiment's own modules.

    Attributes:
        pickled: the function itself, if it has no module that a worker could import.
    """

    code: UserCode
    use: str
    pickled: bytes = b""

    def resolve(self) -> Callable[..., object]:
        with self.code.active():
            return pickle.loads(self.pickled) if self.pickled else pkgutil.resolve_name(self.use)

    def __call__(self, *arguments: object, **keywords: object) -> object:
        with self.code.active():
            return self.resolve()(*arguments, **keywords)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.resolve())
