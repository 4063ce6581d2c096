"""How a run was made, in a form that can be passed on."""

import platform
import shlex
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rarefit

_FILE_OPTIONS = {"test", "images", "embeddings", "model", "strategy", "backbone"}


def versions() -> dict[str, str]:
    """The versions of rarefit, Python and the libraries that the numbers depend on."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "pandas", "numba")}
    return {"rarefit": rarefit.__version__, "python": platform.python_version(), **libraries}


def name_of(source: object) -> str:
    """A file's name without its folders, which can name a person or a ward; else the kind of object."""
    return Path(source).resolve().name if isinstance(source, str | Path) else type(source).__name__


def recorded(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as JSON values, with files reduced to their names."""
    return {name: _plain(value, name in _FILE_OPTIONS) for name, value in options.items()}


def command_line(command: str, source: object, options: Mapping[str, Any]) -> str:
    """The command that repeats a run, given the options that differ from their defaults."""
    words = ["rarefit", command, name_of(source)]
    for name, value in recorded(options).items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, dict):
            value = [f"{key}={each}" for key, each in value.items()]
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                words += [flag] if each is True else [flag, str(each)]
    return shlex.join(words)


def _plain(value: Any, is_file: bool) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(each, is_file) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each, is_file) for each in value]
    if isinstance(value, pd.DataFrame | np.ndarray):
        return type(value).__name__
    if isinstance(value, Path) or (is_file and isinstance(value, str) and Path(value).exists()):
        return name_of(value)
    return value if isinstance(value, str | int | float | None) else str(value)
