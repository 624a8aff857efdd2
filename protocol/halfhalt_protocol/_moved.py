"""Keeps a released module importable, with its released names, after it has moved."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Finder(MetaPathFinder, Loader):
    """It comes last, so it is asked only for what no other finds."""

    def __init__(self) -> None:
        self.modules: dict[str, str] = {}
        self.names: dict[str, dict[str, str]] = {}

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, leaf = fullname.rpartition(".")
        new = self.modules.get(fullname) or (package in self.modules and f"{self.modules[package]}.{leaf}")
        return ModuleSpec(fullname, self, loader_state=new, is_package=True) if new else None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        moved = import_module(module.__spec__.loader_state)
        for old, new in self.names.get(module.__name__, {}).items():
            setattr(moved, old, getattr(moved, new))
        if hasattr(moved, "__path__"):  # under its old name, a package's own files would be loaded a second time
            vars(module)["__getattr__"] = lambda name: getattr(moved, name)
        else:
            sys.modules[module.__name__] = moved


_finder = _Finder()
sys.meta_path.append(_finder)


def redirect(package: str, modules: dict[str, str], names: dict[str, dict[str, str]]) -> None:
    """`modules` maps old paths within `package` to new ones. `names` maps an old module's names to new ones."""
    _finder.modules |= {f"{package}.{old}": f"{package}.{new}" for old, new in modules.items()}
    _finder.names |= {f"{package}.{old}": renamed for old, renamed in names.items()}
