"""What the user says about a sheet."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from rarefit.errors import RarefitError

Meaning = Literal["unknown", "positive", "negative"]


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _texts(value: Any) -> list[str]:
    if value is None:
        return []
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return [str(item) for item in (value if several else [value])]


Text = Annotated[str | None, BeforeValidator(_text)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]


class SheetOptions(BaseModel):
    """The command line's options of the same names. Columns are names, globs or ranges `FIRST..LAST`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    labels: Texts = ()
    features: Texts = ()
    ignore: Texts = ()
    categorical: Texts = ()
    positive: Texts = ()
    group: Text = None
    group_pattern: Text = None
    id: Text = None
    split: Text = None
    class_order: Texts = ()
    sheet: Text = None
    no_header: bool = False
    long: bool = False
    uncertain: Meaning | None = None
    blank: Meaning | None = None

    @classmethod
    def checked(cls, keywords: Mapping[str, Any]) -> Self:
        """None stands for an option's default."""
        for name in keywords.keys() - cls.model_fields.keys():
            close = get_close_matches(name, cls.model_fields, n=1)
            raise RarefitError(
                f"There is no option {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")
            )
        try:
            return cls(**{name: value for name, value in keywords.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            flag = "--" + str(first["loc"][0]).replace("_", "-")
            cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            raise RarefitError(f"{flag} cannot be {first['input']!r}: {cause}.") from None
