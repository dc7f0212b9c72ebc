"""The rules that say how a field becomes part of a batch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fastio._base.extras import imported
from fastio._batching import RULES
from fastio._batching.alternatives import alternatives_of
from fastio._batching.arrays import Pack, Pad
from fastio._batching.fields import Where
from fastio._batching.recipes import compile_recipe
from fastio._batching.rule import Rule
from fastio._core import Projection, Recipe, Recipes, Request

# Users' pickles name each rule by this module, wherever its code is.
Pack.__module__ = Pad.__module__ = __name__


def __getattr__(name: str) -> Any:
    if name not in RULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = getattr(imported(f"fastio._batching.{RULES[name]}"), name)
    found.__module__ = __name__
    return found


Rules = Rule | Mapping[Any, Rule] | None


class Collation(Recipes):
    """A `collate=` value, with the recipes that it has needed so far."""

    def __init__(self, rules: Rule | dict[Any, Rule] | None) -> None:
        self.rules = rules
        if isinstance(rules, Rule) and (sources := list(rules._given(rules._sources))):
            raise ValueError(f"a rule with {sources[0]}= needs a name: give it in a dict of rules")
        named = rules if isinstance(rules, dict) else {}
        listed = [rules] if isinstance(rules, Rule) else named.values()
        if not all(isinstance(rule, Rule) for rule in listed):
            raise _not_rules(rules)
        for rule in listed:
            rule._prepare(named)
        self.decodes = any(rule._decodes for rule in listed)
        self.reads_parts = any(rule._reads_parts for rule in listed)
        self.is_random = any(rule._is_random for rule in listed)
        self.alternatives = alternatives_of(named)
        self.suffixes = rules._suffixes if isinstance(rules, Rule) else ()

    def __reduce__(self) -> tuple[Any, ...]:
        return collation, (self.rules,)

    def compile(self, variants: Sequence[Projection], where: Where) -> Recipe:
        return compile_recipe(self.rules, variants, where)


_DEFAULT = Collation(None)
_collations: dict[Any, Collation] = {}


def collation(rules: Rules | Collation) -> Collation:
    """The same object for the same rules, so that they are resolved once and not per batch."""
    if rules is None:
        return _DEFAULT
    if isinstance(rules, Collation):
        return rules
    try:
        if isinstance(rules, Rule):
            key: Any = rules._key
        else:
            key = tuple([(name, rule._key) for name, rule in rules.items()])
    except AttributeError:
        raise _not_rules(rules) from None
    found = _collations.get(key)
    if found is None:
        if len(_collations) >= 256:
            _collations.clear()
        found = _collations[key] = Collation(rules if isinstance(rules, Rule) else dict(rules))
    return found


def _not_rules(value: Any) -> ValueError:
    advice = ""
    if isinstance(value, list):  # DataLoader has called the class with a batch.
        advice = "; DataLoader takes Collate(), not Collate"
    elif callable(value) and not isinstance(value, type):
        advice = "; a function of a batch goes in a Loader's transform="
    return ValueError(
        f"collate must be a Pad, a Pack or a dict of them by field, not {value!r:.100}{advice}"
    )


def from_records(records: Sequence[Any], rules: Collation) -> Request:
    """The request that batches records which are already in memory."""
    request = Request(len(records), rules)
    request.put(records)
    return request


def pad(arrays: Iterable[Any], rule: Rule | None = None) -> Any:
    """One array made of several; a tuple if the rule names extra outputs.

        tokens, mask = fastio.pad([[5, 6, 7], [8]], fastio.Pad(mask="mask"))

    Args:
        arrays: Arrays, tensors or lists of numbers; or encoded values, for a rule that decodes.
        rule: How to join them. By default they are padded with zeros.
    """
    rules = collation({0: Pad() if rule is None else rule})
    batch = from_records([(array,) for array in arrays], rules).batch()
    return batch[0] if len(batch) == 1 else batch
