"""Signs that a file's datasets are not the columns of one table."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from fastio._base.failures import some_of
from fastio._base.names import template
from fastio._formats.samples import is_label

_is_file_name = re.compile(r"(?i).+\.(jpe?g|png|tiff?|wav|flac|mp[34]|np[yz]|nii|dcm)").fullmatch
# So many datasets of one type and rank are no table's columns. Columns of one axis come in more.
_MOST_ARRAYS, _MOST_COLUMNS = 15, 63
_SPARSE = ({"data", "indices", "indptr"}, {"data", "ir", "jc"})  # SciPy's and MATLAB's


def misreading(root: Any, datasets: Mapping[str, Any], root_path: str) -> str | None:
    """Why the rows of these datasets would not be what their writer meant, and what to do."""
    if "#refs#" in root:
        return (
            "it holds MATLAB cells or struct arrays, which are references; name its plain arrays"
            " with fields=, or save them by themselves"
        )
    # For each group, its children, each with the paths of the datasets below it.
    groups: dict[str, dict[str, set[str]]] = {}
    for path in datasets:
        steps = path.split("/")
        for depth, child in enumerate(steps):
            children = groups.setdefault("/".join(steps[:depth]), {})
            children.setdefault(child, set()).add("/".join(steps[depth + 1 :]))
    for group in filter(None, list(groups)[:32]):
        if "pandas_type" in root[group.encode("utf-8", "surrogateescape")].attrs:
            return (
                f"{group!r} is a pandas table, stored in pandas' own blocks; read it with"
                " pandas.read_hdf, and save its columns with np.savez or fastio.Saver"
            )
    for group, children in groups.items():
        if any(children.keys() >= names for names in _SPARSE):
            return (
                f"{group or '/'!r} is a sparse matrix, whose datasets are not rows; make it dense,"
                " or save each row's indices and values with fastio.Saver"
            )
    for group in sorted(groups, key=len):
        arrays = {name: datasets.get(posixpath.join(group, name)) for name in groups[group]}
        subgroups = {name: groups[group][name] for name, array in arrays.items() if array is None}
        parent = posixpath.join(root_path, group).strip("/")
        if names := _twins(subgroups):
            sign = f"its groups {some_of(names)} have the same members"
            one = f" group={posixpath.join(parent, names[-1])!r} reads one alone,"
        elif names := _series({n: a for n, a in arrays.items() if a is not None and a.shape}):
            sign, one = f"its datasets {some_of(names)} look like a sample each", ""
        else:
            continue
        where = f" with group={parent!r}" if group else ""
        return (
            f"{sign}; record='group'{where} reads a record from each,{one} fields= reads the rows"
            " of the datasets that it names, and record='row' those of all"
        )
    return None


def _twins(groups: Mapping[str, set[str]]) -> list[str]:
    """Sibling groups with the same members, though some may lack a few."""
    if len(groups) < 2:
        return []
    members, count = Counter(map(frozenset, groups.values())).most_common(1)[0]
    if count == 1:
        members = max(map(frozenset, groups.values()), key=len)
    names = [name for name, own in groups.items() if own <= members]
    return names if len(names) > 1 else []


def _series(arrays: Mapping[str, Any]) -> list[str]:
    """Sibling datasets that are alike, and are numbered, named as files or very many."""
    alike: dict[tuple[int, int, int], list[str]] = {}
    for name, array in arrays.items() if len(arrays) > 1 else ():
        kind = array.id.get_type()
        alike.setdefault((kind.get_class(), kind.get_size(), len(array.shape)), []).append(name)
    for (_, _, rank), names in alike.items():
        files = list(filter(_is_file_name, names))
        if len(files) > 1:
            return files
        # A label for each row makes them a table, unless it may be one for each of them.
        others = [array for name, array in arrays.items() if is_label(name) and name not in names]
        if any(array.shape[0] == arrays[names[0]].shape[0] != len(names) for array in others):
            continue
        is_all = len(names) == len(arrays)
        if len(names) > (_MOST_ARRAYS if rank > 1 else _MOST_COLUMNS) and (is_all or rank > 1):
            return names
        pattern, count = Counter(map(template, names)).most_common(1)[0]
        is_alone = count == len(arrays)
        if (count >= 2 and is_alone and rank > 1) or (count >= 3 and (is_alone or rank > 1)):
            return [name for name in names if template(name) == pattern]
    return []
