"""Pickles of the two builds that call themselves 0.1.0, which sealed nothing (see handles.py).

They name private classes. Each such name that is gone leads to `StandIn`, which takes any
arguments and state. A name that is still in use gets them instead: if tests/released then fails,
give today's class another name. Everything here describes those two builds, so it never changes.
"""

from __future__ import annotations

import opcode
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from fastio._base.extras import imported

VERSION = "0.1.0"
ATTRIBUTES = "_early_attributes"  # where an inert handle keeps them, for its loader's state

# By module below fastio.
_PRIVATE_NAMES = {
    "_base.blocks": "Blocks",
    "_base.layouts": "Hidden",
    "_base.locks": "ProcessLock",
    "_base.sequences": "LazySequence",
    "_epochs": "Cursor Pass",
    "_formats.base": "Options",
    "_formats.hdf5.library": "Handle",
    "_formats.listing": "Listing",
    "_hdf5.library": "Handle",
    "_layout": "Hidden",
    "_loading.epochs": "Cursor Pass Replayed",
    "_loading.lanes": "Lanes",
    "_loading.mixing": "Mix",
    "_loading.orders": "BlockOrder BucketOrder ChunkOrder DrawOrder IteratedOrder RecordOrder",
    "_loading.sampling": "SamplerIterator",
    "_orders": "BucketOrder ChunkOrder IteratedOrder RecordOrder",
    "_readers": "Concat Items Mapped Reader Subset _Selector",
    "_reading.choosing": "share_of",
    "_reading.concat": "Concat",
    "_reading.drawn": "Drawn",
    "_reading.items": "Items",
    "_reading.mapped": "Mapped RandomlyMapped Selector",
    "_reading.merged": "ArrayRows Merged",
    "_reading.packed": "Packed",
    "_reading.reader": "Reader",
    "_reading.shard_set": "ShardSet",
    "_reading.sliced": "Extras _with_arrays",
    "_reading.stored": "Stored",
    "_reading.subset": "Subset",
    "_reading.windows": "Windows",
    "_storage.local": "LocalSource",
    "_storage.remote.messages": "Stat",
    "_storage.remote.session": "Session",
    "_storage.remote.source": "RemoteSource",
    "_stored": "ShardSet Stored",
    "compat._array_lists": "",
    "compat._binaries": "",
    "compat._hdf5_shards": "_open_unchanged",
    "compat._mmap_dataset": "_Bytes _Indexes _Properties",
    "compat._serializers": "DataFlow",
    "formats.base": "LazySequence Options",
    "loader": "_EpochSetter",
    "samplers": "_Pool _SamplerIterator",
}
_LISTED_MODULES = "".join(f" fastio.{module}." for module in _PRIVATE_NAMES)
# One attribute of each kind of handle.
_TELLING = {"_open_reader", "_own_cursor", "_asked", "_offsets", "_in_memory", "_components"}
_TELLING |= {"_HDF5Dataset__handles", "_MMAPDataset__files"}


def is_early(attributes: dict[str, Any]) -> bool:
    return not _TELLING.isdisjoint(attributes)


def unusable(what: str, version: str) -> ValueError:
    return ValueError(
        f"this {what} was pickled by another version of fastio ({version}), so it can't be used;"
        " open the data again, and make any sampler or loader anew. To resume one, call"
        " new.load_state_dict(old.state_dict())"
    )


class StandIn:
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> StandIn:
        self = super().__new__(cls)
        self.arguments = arguments
        return self

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})

    def __getattr__(self, name: str) -> Any:
        """A bound method is unpickled by looking it up."""
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: Any) -> Any:
        raise unusable("object", VERSION)

    __len__ = __iter__ = __getitem__ = __call__


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        module, caller = self.__name__.removeprefix("fastio."), sys._getframe(1)
        # Source code that names what is gone is a mistake, and must fail.
        instruction = opcode.opname[caller.f_code.co_code[caller.f_lasti]]
        is_in_source = instruction in ("IMPORT_FROM", "LOAD_ATTR", "LOAD_METHOD")
        if not is_in_source and name in _PRIVATE_NAMES.get(module, "").split():
            return StandIn
        if module.startswith("compat.") and name in sys.modules["fastio.compat"].__all__:
            return getattr(sys.modules["fastio.compat"], name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


class _Importer:
    """Makes each listed module a `_Module`, whether it still exists or not."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if f" {name}." not in _LISTED_MODULES:  # which finds their packages too
            return None
        others = (other for other in sys.meta_path if type(other).__module__ != __name__)
        specs = (other.find_spec(name, path) for other in others if hasattr(other, "find_spec"))
        spec: Any = next((spec for spec in specs if spec and spec.loader), None)
        if spec is None:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        spec.loader.create_module = self.create_module
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.insert(0, _Importer())


def state_of(handle: dict[str, Any]) -> dict[str, Any] | None:
    """The `state_dict` of a handle with these attributes, if it is a loader or a sampler."""
    is_loader = "_own_cursor" in handle
    if not is_loader and "_asked" not in handle:
        return None
    cursor = vars(handle["_own_cursor" if is_loader else "_cursor"])
    epoch, latest = cursor["_next"], cursor["_latest"]
    if is_loader:
        order = vars(handle["_order"])
        settings = order.get("settings", order.get("layout"))
        state = {**_of_dataset(handle["_dataset"]), **order["identity"], **settings}
        asked = _attributes_of(order.get("sampler")).get("_asked", handle["_followed"])
        if asked != handle["_followed"]:  # The loader has yet to follow its sampler's set_epoch.
            epoch, latest = asked[1], None
    else:
        state = {**handle["_identity"], **handle.get("_settings", handle.get("_layout", {}))}
    position = 0
    if latest is not None and latest.arguments[2] is not None:
        epoch, position = latest.arguments[1:3]
    elif cursor["_loaded"] is not None and cursor["_loaded"][0] == epoch:
        position = cursor["_loaded"][1]
    if isinstance(position, StandIn):  # in a user's sampler
        state["replay"], position = position.checksum, position.arguments[0]
    return {"version": 1, **state, "seed": cursor["seed"], "epoch": epoch, "position": position}


def _attributes_of(handle: Any) -> dict[str, Any]:
    return getattr(handle, "__dict__", {}).get(ATTRIBUTES, {})


def _of_dataset(dataset: Any) -> dict[str, Any]:
    """What the pickle tells of a loader's dataset. None stands for what it does not."""
    reader = _attributes_of(dataset).get("_open_reader")
    if reader is None:
        try:
            return {"records": len(dataset), "dataset": None}
        except ValueError:  # It wraps an inert one.
            return {"records": None, "dataset": None}
    has_own_length = not type(dataset).__len__.__module__.startswith("fastio.")
    state: dict[str, Any] = {"records": None if has_own_length else _count(reader), "dataset": None}
    shards = _shards(reader)
    if not any(shard.endswith(" ?") for shard in shards):
        for name, listed in (("shards", sorted(shards)), ("shard_order", shards)):
            state[name] = imported("hashlib").sha256(" ".join(listed).encode()).hexdigest()[:16]
    return state


def _count(reader: StandIn) -> int:
    if not reader.arguments:
        return reader.count
    first = reader.arguments[0]  # a merge's members, or the set of shards
    return _count(first[0][1]) if isinstance(first, list) else sum(first.counts)


def _shards(reader: StandIn | None) -> list[str]:
    """The count and version of each, as states have them. The first build knew only .fio's."""
    if reader is None:
        return []
    if not reader.arguments:
        view = vars(reader)
        parents = view.get("members", view.get("parts", [view.get("base", view.get("parent"))]))
        return [shard for parent in parents for shard in _shards(parent)]
    first = reader.arguments[0]
    if isinstance(first, list):
        return [shard for some in sorted(_shards(member) for _, member in first) for shard in some]
    ids = [one.hex() if isinstance(one, bytes) else "?" for one in first.identities]
    versions = vars(first).get("samples") or ids
    return [f"{count} {version}" for count, version in zip(first.counts, versions, strict=True)]
