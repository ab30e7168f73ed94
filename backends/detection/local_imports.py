"""Reaching a backend's module that lies beside the user's tests, with no packaging."""

from __future__ import annotations

import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType


def importable(name: str, start: Path) -> str:
    """The name by which ranks import a module, or a file. Raises ValueError, with one line."""
    path = start / name
    if not name.endswith(".py") and os.sep not in name:
        if not all(part.isidentifier() for part in name.replace("-", "_").split(".")):
            raise ValueError(f"cannot import {name!r}: that is neither a module nor a file")
        _search(start)
        return name
    path = Path(os.path.abspath(path))
    file = path / "__init__.py" if path.is_dir() else path
    if file.suffix != ".py" or not file.is_file():
        raise ValueError(f"cannot import {name}: there is no such Python file or package")
    if file.stem == "__init__":
        path = file.parent
    parts, folder = [path.stem], path.parent
    while (folder / "__init__.py").is_file():  # Its relative imports need its package.
        parts, folder = [folder.name, *parts], folder.parent
    if any("." in part for part in parts):
        raise ValueError(f"cannot import {name}: a module's name cannot hold a dot")
    _search(folder)
    top = sys.modules.get(parts[0])
    found = top.__spec__ if top else importlib.util.find_spec(parts[0])
    origin = found.origin if found else None
    own = (folder / f"{parts[0]}.py", folder / parts[0] / "__init__.py")
    if origin and Path(origin).resolve() not in [each.resolve() for each in own]:
        raise ValueError(f"cannot import {name}: the name {parts[0]} is taken by {origin}")
    return ".".join(parts)


def search_beside(module: ModuleType) -> None:
    """Not every import mode of pytest puts a conftest.py's folder on the path."""
    if module.__file__ and os.path.basename(module.__file__) == "conftest.py":
        _search(Path(module.__file__).parent)


def home_of(attribute: str, holder: ModuleType) -> str:
    """The module that the holder imported this from, or else the holder itself."""
    value = vars(holder)[attribute]
    for name, module in list(sys.modules.items()):  # In the order in which they finished loading.
        other = type(module) is ModuleType and module is not holder
        if other and vars(module).get(attribute) is value:
            return name
    return holder.__name__


def _search(folder: Path) -> None:
    if os.fspath(folder) not in sys.path:
        sys.path.append(os.fspath(folder))
