"""Fetch a user's step and model from their Python files."""

import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, Self


def located(text: str, default: str) -> tuple[Path, str]:
    """The file and the name in "FILE.py:name", or in "FILE.py" with the `default` name."""
    file, colon, name = text.rpartition(":")
    return (Path(file), name) if colon and name.isidentifier() else (Path(text), default)


class Scripts:
    """Runs each file once, as an import: its `__main__` block stays idle, and it can import its neighbours."""

    def __enter__(self) -> Self:
        self._modules: dict[Path, ModuleType] = {}
        self._search_path = list(sys.path)
        return self

    def __exit__(self, *_: Any) -> None:
        sys.path[:] = self._search_path
        for module in self._modules.values():
            del sys.modules[module.__name__]

    def get(self, path: Path, name: str) -> Any:
        module = self._modules.get(path.resolve()) or self._run(path)
        if not hasattr(module, name):
            own = [
                key
                for key, value in vars(module).items()
                if key[0] != "_" and not isinstance(value, ModuleType)
            ]
            raise ValueError(f"{path} does not define {name!r}; it has {', '.join(own) or 'nothing'}")
        return getattr(module, name)

    def _run(self, path: Path) -> ModuleType:
        source, file = path.read_bytes(), str(path.resolve())
        module = self._modules[path.resolve()] = ModuleType(f"ppmix_script_{path.stem}_{len(self._modules)}")
        module.__file__ = file
        sys.modules[module.__name__] = module  # dataclasses and Numba look their module up
        sys.path.append(str(path.resolve().parent))
        try:
            exec(compile(source, file, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
            ]
            where = f", line {lines[-1]}," if lines else ""
            raise ValueError(f"{path}{where} stopped with {type(error).__name__}: {error}") from error
        return module
