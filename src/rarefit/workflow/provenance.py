"""How a run was made, in a form that can be passed on."""

import platform
import shlex
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import rarefit
from rarefit.options import file_name


def versions() -> dict[str, str]:
    """The versions of rarefit, Python and the libraries that the numbers depend on."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "pandas", "numba")}
    return {"rarefit": rarefit.__version__, "python": platform.python_version(), **libraries}


def command_line(command: str, source: object, options: Mapping[str, Any]) -> str:
    """The command that repeats a run, given the options that differ from their defaults."""
    words = ["rarefit", command, file_name(source)]
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, dict):
            value = [f"{key}={each}" for key, each in value.items()]
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                words += [flag] if each is True else [flag, str(each)]
    return shlex.join(words)
