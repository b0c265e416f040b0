"""What a frame gives besides arrays: its origin, and a record's fields."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from tensorheap._errors import UnknownField

T = TypeVar("T")


class Origin(NamedTuple):
    """Names the frame that another was made from, however many stages back."""

    stream: str
    #: It differs for each publisher, so a restarted one repeats no origin.
    epoch: int
    sequence: int


class Fields(Mapping[str, Any]):
    """A record's views by name: an array each, or a tuple of planes."""

    __slots__ = ("_views",)

    def __init__(self, views: dict[str, Any]) -> None:
        self._views = views

    def __getitem__(self, name: str) -> Any:
        return field_of(self._views, name)

    def __setitem__(self, name: str, view: object) -> None:
        # `fields[name] += 1` has changed the memory already, and assigns the same view.
        if view is not self[name]:
            raise TypeError(f"a field cannot be replaced. Write into it: fields[{name!r}][...] = x")

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)

    def __repr__(self) -> str:
        return f"Fields({self._views!r})"


def field_of(fields: Mapping[str, T], name: str) -> T:
    if name not in fields:
        known = ", ".join(map(repr, fields))
        raise UnknownField(f"the record has no field {name!r}. It has: {known}")
    return fields[name]
