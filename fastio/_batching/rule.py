"""What every rule declares, which is all that the code for recipes knows of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastio._base.layouts import Name
from fastio._batching.fields import BatchField, Fields, Where
from fastio._batching.nested import as_arrays
from fastio._batching.outputs import Output

_NAME_OR_NONE = (str, int, type(None))

Batch = dict[Any, Any]
# From a field's name and its value in each row to the values that replace those.
Converter = Callable[[Any, list[Any], Where], list[Any]]
# Changes a batch that the core has built. At that point even a batch of tuples is a dict.
Finisher = Callable[[Batch, Where], None]


class Context(NamedTuple):
    """What a rule makes its outputs from."""

    name: Name  # of the rule, and of its main output
    fields: dict[str, BatchField]  # those of `Rule._reads`, under the same keys
    rules: dict[Name, Rule]  # all of the batch's
    is_alone: bool  # whether it was given for all fields, and not by name
    leader: Context | None = None  # that of the rule that `Rule._follows` names


class Rule:
    """A subclass is a frozen dataclass of its options. It writes `_outputs`, and any other member
    whose default does not suit it. The underscores keep those out of the public interface.
    """

    _sources: ClassVar[tuple[str, ...]] = ()  # the options that name a field
    # The options that name a further output, each with the one of the core's EXTRAS that it is.
    # None is for one that the rule's finisher adds.
    _extras: ClassVar[dict[str, str | None]] = {}
    _decodes: ClassVar[bool] = False
    _hides_source: ClassVar[bool] = False  # whether its source is left out of the batch
    # Given alone, it takes whichever of the fields with these names a record has.
    _suffixes: ClassVar[tuple[str, ...]] = ()
    _seed_word: ClassVar[int] = 0  # from _base/keys.py, if it can make random choices
    _key: Any  # Rules with equal keys share recipes.

    @property
    def _is_random(self) -> bool:
        """Whether the rows need seeds."""
        return False

    @property
    def _reads_parts(self) -> bool:
        """Whether it may need only a small part of a large field."""
        return False

    @property
    def _cuts(self) -> bool:
        """Whether its output may lack some of a record's elements."""
        return False

    @property
    def _follows(self) -> Name | None:
        """The rule whose random choices it takes. The core does that one's jobs first."""
        return None

    def _checked(self) -> dict[str, Any]:
        """Raises ValueError for a bad option. Gives those that have several spellings, in one."""
        return {}

    def _prepare(self, rules: dict[Name, Rule]) -> None:
        """Runs before any loader thread, to import what it needs. Raises ValueError if it can't go
        with the `rules` of its dict, which is empty for one that is given alone.
        """

    def _choose(self, fields: Fields) -> list[Name]:
        """The fields that it is for, when it is given alone."""
        plain = {name: field for name, field in fields.items() if not field.has_objects()}
        arrays = [name for name, field in plain.items() if field.is_numeric() and field.rank()]
        return arrays or [name for name, field in plain.items() if field.is_bytes()]

    def _spread(self, fields: Fields) -> dict[Name, Rule]:
        """The rules by field that it stands for, when it is given alone."""
        return dict.fromkeys(self._choose(fields), self)

    def _reads(self, name: Name) -> dict[str, Any]:
        """The fields that it reads under this name, by option. The main one is "source", which in
        a rule that hides it may be a tuple of alternatives.
        """
        return {"source": name, **self._given(self._sources)}

    def _converter(self, option: str, field: BatchField) -> Converter | None:
        """What Python must first do to such a field. For the result, this must give None."""
        return as_arrays if field.has_objects() else None

    def _outputs(self, context: Context) -> dict[Any, Output]:
        """What the core is to build, in a row. One that only the rule needs is `Unlisted`."""
        raise NotImplementedError

    def _finisher(self, name: Name) -> Finisher | None:
        return None

    # Derived

    def __post_init__(self) -> None:
        options = vars(self)
        options.update(self._checked())
        if not isinstance(self._follows, _NAME_OR_NONE):
            raise ValueError(f"like must be a name, not {self._follows!r}")
        for option in (*self._sources, *self._extras):
            value = options[option]
            if option == "source" and self._hides_source and _are_names(value):
                options[option] = tuple(value) if len(value) > 1 else value[0]
            elif not isinstance(value, _NAME_OR_NONE):
                raise ValueError(f"{option} must be a name, not {value!r}")
        # It holds reprs, since 0 == -0.0 and NaN != NaN.
        key = [value if isinstance(value, np.dtype) else repr(value) for value in options.values()]
        options["_key"] = type(self), *key

    def __getstate__(self) -> dict[str, Any]:
        return {option: value for option, value in vars(self).items() if option != "_key"}

    def __setstate__(self: Any, options: dict[str, Any]) -> None:
        """An option that an earlier release lacked gets its default."""
        vars(self).update({one.name: one.default for one in dataclasses.fields(self)} | options)
        vars(self).pop("_key", None)
        self.__post_init__()

    def _given(self, options: Iterable[str]) -> dict[str, Any]:
        return {option: value for option in options if (value := vars(self)[option]) is not None}

    def _core_extras(self) -> dict[str, Name]:
        """For `Output.extras`."""
        given = self._given(self._extras).items()
        return {extra: name for option, name in given if (extra := self._extras[option])}


def _are_names(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) and bool(value)
    return is_list and all(isinstance(name, str | int) for name in value)


def add_output(batch: Batch, name: Any, value: Any) -> None:
    if name in batch:
        raise ValueError(f"the name {name!r} comes twice in the batch")
    batch[name] = value
