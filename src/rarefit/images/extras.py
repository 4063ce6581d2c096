"""The optional dependencies, and how to get them."""

from importlib.util import find_spec

from rarefit.notes import RarefitError

_MODULES = {
    "images": ("PIL", "imagecodecs", "platformdirs", "pydicom", "torch", "transformers"),
    "cluster": ("distributed",),
}


def require_extra(extra: str) -> None:
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise RarefitError(
            f"This needs the extra rarefit[{extra}], and {missing[0]} is not installed. "
            f'In your clone of rarefit, run: pip install ".[{extra}]"'
        )
