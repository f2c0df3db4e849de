"""From an import path in the job file to the class that it names."""

import importlib
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from mpihod.errors import InputError, nearest_name


def import_class(import_path: str, file: Path | None) -> Any:
    module_name, _, name = import_path.partition(":")
    try:
        module = _run(module_name, file, file.read_bytes()) if file else importlib.import_module(module_name)
    except Exception as error:
        top = module_name.partition(".")[0]
        if file is None and isinstance(error, ModuleNotFoundError) and error.name == top:
            raise InputError(
                f"model.hod: there is no module {top!r}. Put {top}.py beside the job file, or install it."
            ) from None
        raise InputError(f"model.hod: importing {file or module_name} raised {error!r}. Mend it.") from error
    if not callable(getattr(module, name, None)):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"model.hod: {file or module_name} has no {name!r}. {nearest_name(name, classes)}")
    return getattr(module, name)


@cache
def _run(module_name: str, file: Path, source: bytes) -> ModuleType:
    """The module as its file now reads. `import` could give an older one, or another job's namesake."""
    is_package = file.name == "__init__.py"
    module = ModuleType(f"{module_name}_{abs(hash((file, source))):x}")
    module.__file__ = str(file)
    module.__package__ = module_name if is_package else module_name.rpartition(".")[0]
    sys.modules[module.__name__] = module
    root = str(file.parents[min(module_name.count(".") + is_package, len(file.parents) - 1)])
    sys.path.insert(0, root)  # so that it can import its neighbours
    try:
        exec(compile(source, file, "exec"), vars(module))
    finally:
        sys.path.remove(root)
    return module
