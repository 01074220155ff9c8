"""Lets `coracle.v1`, which users generate from the gRPC definitions, be imported beside this package."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class _StubFinder:
    """Looks for `coracle/v1` in every folder of the module path. Python would look only inside this package.

    `pkgutil.extend_path` reads the module path once, and pytest imports this package before a project adds to it.
    """

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "coracle.v1":
            return None
        return PathFinder.find_spec(name, [os.path.abspath(os.path.join(entry, "coracle")) for entry in sys.path])


def install_finder() -> None:
    sys.meta_path.append(_StubFinder())
