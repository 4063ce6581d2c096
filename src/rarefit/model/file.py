"""model.json: plain JSON, checked on loading. No code is run, and every released format opens."""

import json
import os
from pathlib import Path
from typing import Any, Final

from pydantic import ValidationError
from pydantic_core import to_json

from rarefit.model.model import Model
from rarefit.notes import RarefitError

FORMAT_VERSION: Final = 2


def model_json(model: Model) -> str:
    """One line for each key, since coefficients can run to millions."""
    content = {"format_version": FORMAT_VERSION, **model.model_dump()}
    lines = (f' "{key}": {to_json(value, inf_nan_mode="null").decode()}' for key, value in content.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_model(source: str | Path | Model) -> Model:
    """Open a run folder or its model.json."""
    if isinstance(source, Model):
        return source
    path = model_file(source)
    content = _read_json(path)
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise _damaged(path, "it has no format_version")
    if version > FORMAT_VERSION:
        raise RarefitError(
            f"{path} has format_version {version}, from a newer rarefit; this one reads {FORMAT_VERSION}. "
            "Install the newer rarefit to use it."
        )
    try:
        content = _from_format_1(content) if version == 1 else content
    except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
        raise _damaged(path, f"it does not follow format 1: {error!r}") from None
    try:
        return Model.model_validate(content | {"file": path.resolve()})
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise _damaged(path, f"{where}: {first['msg']}".removeprefix(": ")) from None


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Its coefficients were for the encoder's columns, then the embedding, then the columns' splines."""
    encoder, embedding, head = (content.pop(key) for key in ("encoder", "embedding", "head"))
    columns, splines = encoder["columns"] if encoder else [], []
    for column in columns:
        knots, scales = column.pop("knots", None), column.pop("curve_scales", None)
        if knots:
            own = {"name": column["name"], "median": column["median"], "knots": knots, "scales": scales}
            splines.append({"kind": "spline", **own})
    vectors = [{"kind": "embedding", "provenance": embedding}] if embedding else []
    linear, names = {key: head.pop(key) for key in ("coef", "intercept")}, content["labels"]["names"]
    slope, shift = [1 / head.pop("temperature", 1)] * len(names), head.pop("offset", [0] * len(names))
    if "code" in head:
        head["matrix"] = head.pop("code")
    outcome = {**head, "names": names, "slope": slope, "shift": shift}
    return {**content, **linear, "blocks": [*columns, *vectors, *splines], "outcome": outcome}


def model_file(source: str | Path) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise RarefitError(f"A model is a run folder, model.json or run.model, not {type(source).__name__}.")
    path = Path(source).expanduser()
    return path / "model.json" if path.is_dir() else path


def _read_json(path: Path) -> Any:
    remedy = "Give a folder written by `rarefit train`, or its model.json."
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise RarefitError(f"{path} cannot be read: {error.strerror}. {remedy}") from None
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() != ".json":
            raise RarefitError(f"{path} is not a model. {remedy}") from None
        raise _damaged(path, f"it is not valid JSON: {error}") from None


def _damaged(path: Path, cause: str) -> RarefitError:
    return RarefitError(
        f"{path} is damaged, or is not a rarefit model ({cause}). Restore a copy, or train again."
    )
