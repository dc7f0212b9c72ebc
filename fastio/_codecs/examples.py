"""TensorFlow's Example and SequenceExample, with protobuf but without TensorFlow."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastio._base.extras import require
from fastio._core import usual_example
from fastio.errors import CorruptDataError

# Fields are numbered from 1 in this order; "*" marks a repeated one. The maps are declared as
# the lists of entries that they are on the wire, since protobuf's own maps forget their order.
_MESSAGES = {
    "BytesList": [("value", "*bytes")],
    "FloatList": [("value", "*float")],
    "Int64List": [("value", "*int64")],
    "Feature": [("strings", "BytesList"), ("floats", "FloatList"), ("ints", "Int64List")],
    "FeatureEntry": [("key", "string"), ("value", "Feature")],
    "Features": [("entries", "*FeatureEntry")],
    "FeatureList": [("steps", "*Feature")],
    "FeatureListEntry": [("key", "string"), ("value", "FeatureList")],
    "FeatureLists": [("entries", "*FeatureListEntry")],
    "Example": [("features", "Features")],
    "SequenceExample": [("context", "Features"), ("lists", "FeatureLists")],
}


@functools.cache
def _protobuf(module: str) -> Any:
    return require(f"google.protobuf.{module}", "a TensorFlow Example", "protobuf")


@functools.cache
def _message_class(wanted: str) -> Any:
    file = _protobuf("descriptor_pb2").FileDescriptorProto(name="fastio.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in enumerate(fields, 1):
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if kind[0] == "*" else field.LABEL_OPTIONAL
            kind = kind.lstrip("*")
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if name == "Feature":
                field.oneof_index = 0
        if name == "Feature":
            message.oneof_decl.add(name="kind")
    # A pool of our own, so that TensorFlow can be imported before or after.
    pool = _protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file)
    return _protobuf("message_factory").GetMessageClass(pool.FindMessageTypeByName(wanted))


def load_example(data: bytes, strict: bool = False) -> dict[str, Any]:
    """A dict of features. `strict` refuses a message that holds more than an Example does."""
    features = usual_example(data)
    return _any_example(data, strict) if features is None else features


def _any_example(data: bytes, strict: bool) -> dict[str, Any]:
    message = _parse("Example", data)
    if strict and len(_protobuf("unknown_fields").UnknownFieldSet(message)):
        raise CorruptDataError("it holds more than an Example does")
    return _features(message.features)


def load_sequence_example(data: bytes) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    message = _parse("SequenceExample", data)
    lists = {entry.key: list(map(_feature, entry.value.steps)) for entry in message.lists.entries}
    return _features(message.context), lists


def kind_of(data: bytes) -> str | None:
    """The codec that accounts for all of `data`, if one does; protobuf accepts far more."""
    if not _has_outline(data):
        return None  # settled without protobuf, so that raw values never ask for the extra
    try:
        message = _parse("SequenceExample", data)
    except CorruptDataError:
        return None
    nbytes = len(message.SerializeToString())
    message.DiscardUnknownFields()
    if len(message.SerializeToString()) != nbytes:
        return None
    return "sequence_example" if message.HasField("lists") else "example"


def _has_outline(data: bytes) -> bool:
    """Whether `data` is nothing but sized fields numbered 1 or 2."""
    at = 0
    while at < len(data):
        if data[at] not in (0x0A, 0x12):
            return False
        size = 0
        for count, byte in enumerate(data[at + 1 : at + 6]):
            size |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                break
        else:
            return False
        at += 2 + count + size
    return at == len(data)


def _parse(name: str, data: bytes) -> Any:
    try:
        return _message_class(name).FromString(data)
    except (_protobuf("message").DecodeError, UnicodeDecodeError) as error:
        raise CorruptDataError(f"it is not a valid {name}") from error


def _features(features: Any) -> dict[str, Any]:
    return {entry.key: _feature(entry.value) for entry in features.entries}


def _feature(feature: Any) -> Any:
    kind = feature.WhichOneof("kind")
    if kind == "ints":
        return _array(feature.ints.value, np.int64)
    if kind == "floats":
        return _array(feature.floats.value, np.float32)
    return feature.strings.value[:] if kind == "strings" else None


def _array(values: Any, dtype: type) -> np.ndarray:
    # Recent protobufs hand NumPy their memory. With older ones, a slice is the fastest way out.
    return np.array(values if hasattr(values, "__array__") else values[:], dtype)
