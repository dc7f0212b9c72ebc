"""Signs that a file's datasets are not the columns of one table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from fastio._base.failures import some_of
from fastio._base.names import are_numbered


def other_convention(file: Any, datasets: Mapping[str, Any]) -> list[str]:
    """What wrote the file and what to do, if fastio can't read it as its writer meant."""
    if "#refs#" in file:
        return [
            "it holds MATLAB cells or struct arrays, which are references; name its plain arrays"
            " with fields=, or save them by themselves"
        ]
    groups = _members_by_group(datasets)
    for group in list(groups)[:16]:
        if group and "pandas_type" in file[group.encode("utf-8", "surrogateescape")].attrs:
            return [
                f"{group!r} is a pandas table, stored in pandas' own blocks; read it with"
                " pandas.read_hdf, and save its columns with np.savez or fastio.Saver"
            ]
    for group, names in groups.items():
        if {"data", "indices", "indptr"} <= names or {"data", "ir", "jc"} <= names:
            return [
                f"{group or '/'!r} is a sparse matrix, whose datasets are not rows; make it dense,"
                " or save each row's indices and values with fastio.Saver"
            ]
    return []


def sign_of_samples(datasets: Mapping[str, Any]) -> str | None:
    """Why each child of the root looks like a sample."""
    children: dict[str, set[str]] = {}
    for path in datasets:
        child, _, inner = path.partition("/")
        children.setdefault(child, set()).add(inner)
    if not children:
        return None
    inside, _ = Counter(map(frozenset, children.values())).most_common(1)[0]
    names = [child for child, inner in children.items() if inner == inside]
    if inside == {""}:
        ranks = {len(datasets[name].shape or ()) for name in names}
        # Many of one axis are a wide table, unless there is nothing but their numbered series.
        is_series = are_numbered(names) and (min(ranks) > 1 or len(names) >= 8)
        is_alike = len({datasets[name].id.get_type().get_size() for name in names}) == 1
        likely = (
            is_alike and len(names) >= 3 and (is_series or (len(names) >= 16 and min(ranks) > 1))
        )
        return f"its datasets ({some_of(names)}) look like a sample each" if likely else None
    has_single_values = any(not datasets[f"{names[0]}/{name}"].shape for name in inside if name)
    least = (
        2
        if has_single_values and are_numbered(names)
        else 3
        if has_single_values or are_numbered(names)
        else 8
    )
    return f"its groups ({some_of(names)}) look like a sample each" if len(names) >= least else None


def _members_by_group(datasets: Iterable[str]) -> dict[str, set[str]]:
    groups: dict[str, set[str]] = {}
    for path in datasets:
        group, _, name = path.rpartition("/")
        groups.setdefault(group, set()).add(name)
    return groups
