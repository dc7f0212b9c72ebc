"""Rules that take whichever of several fields a record has, as in `source=("jpg", "png")`.

A request sees its records through `Alternatives.select`, which gives that field one name in all of
them and hides the others. So they match one recipe, and the core knows nothing of it.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from fastio._base.field_paths import top_field
from fastio._base.layouts import Layout, Name, Selection
from fastio._batching.fields import Unlisted
from fastio._batching.rule import Rule

Place = tuple[Any, ...]  # as `Layout.select` gives them


@dataclass(eq=False, repr=False)
class Alternatives:
    groups: dict[Any, tuple[Name, ...]]  # by the name that the chosen field gets
    shown: frozenset[Name] = frozenset()  # those that some rule also reads by themselves
    is_guess: bool = False  # whether they go by their suffixes, for a rule that is given alone

    def select(self, layout: Layout, selection: Selection) -> dict[Any, Place | list[Place]]:
        """As `Layout.select`, but a record need not have each alternative that is selected."""
        optional = {name for names in self.groups.values() for name in names}
        kept: Selection = ()
        for names in selection:
            has = layout.select(kept)
            kept += (tuple(n for n in names if n not in optional or top_field(n, has) in has),)
        places = layout.select(kept)
        if self.is_guess and sum(_is_sure(layout, places[n]) for n in optional & set(places)) > 1:
            return dict(places)  # The rule then says that it can't tell.
        chosen = {key: self._choices(layout, kept, names) for key, names in self.groups.items()}
        hidden = optional - self.shown if layout.form == "dict" else set()
        seen: dict[Any, Any] = {}
        for name, place in places.items():
            if name not in hidden:
                seen[name] = place
            elif self.is_guess:  # Its output keeps the field's place among the batch's keys.
                seen |= chosen
        return seen | chosen

    def _choices(
        self, layout: Layout, selection: Selection, names: tuple[Name, ...]
    ) -> list[Place]:
        """The places of those that the record has, up to the first that can't be a null."""
        has = layout.select(selection)
        present = tuple(name for name in names if top_field(name, has) in has)
        if not present:
            wanted = " or ".join(map(repr, names[:3])) + (" or the like" if names[3:] else "")
            listed = ", ".join(map(repr, has)) or "none"
            raise ValueError(f"there is no field {wanted}; the fields are {listed}")
        places = list(layout.select((*selection, present)).values())
        sure = [k for k, place in enumerate(places) if _is_sure(layout, place)]
        return places[: sure[0] + 1] if sure else places


def _is_sure(layout: Layout, place: Place) -> bool:
    """Whether it can't be a null."""
    return len(place) == 1 and layout.fields[place[0]].kind not in ("object", "encoded")


def alternatives_of(rules: dict[Name, Rule]) -> Alternatives | None:
    reads = [path for name, rule in rules.items() for path in rule._reads(name).values()]
    groups = {Unlisted(path): path for path in reads if isinstance(path, tuple)}
    return Alternatives(groups, frozenset(reads)) if groups else None


@functools.lru_cache(maxsize=256)
def by_suffix(suffixes: tuple[str, ...], fields: frozenset[Name]) -> Alternatives | None:
    """For a rule that is given alone, on a dataset with these fields and perhaps more. The first
    that it is known to have names the output, so that no batch's own records decide that.
    """
    names = tuple(sorted(suffixes, key=lambda name: name not in fields))
    return Alternatives({names[0]: names}, is_guess=True) if names[0] in fields else None
