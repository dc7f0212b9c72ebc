import random

import numpy as np
import pytest
from tfrecord import TFRecordWriter, example_pb2

from fastio import CorruptDataError
from fastio._codecs import examples
from fastio._core import usual_example
from tests.codecs.support import assert_same, damaged

FEATURES = {
    "ints": ([-(2**63), 0, 2**63 - 1], "int"),
    "floats": ([0.5, float("nan")], "float"),
    "strings": ([b"", b"\xff"], "byte"),
    "empty": ([], "float"),
}
EXPECTED = {
    "ints": np.array([-(2**63), 0, 2**63 - 1]),
    "floats": np.array([0.5, np.nan], "f4"),
    "strings": [b"", b"\xff"],
    "empty": np.zeros(0, "f4"),
}
EXAMPLE = TFRecordWriter.serialize_tf_example(FEATURES)
SEQUENCE = TFRecordWriter.serialize_tf_sequence_example(FEATURES, {"steps": ([[1], [2, 3]], "int")})


def sized(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def test_an_example_is_a_dict_of_writable_arrays_and_lists():
    found = examples.load_example(EXAMPLE)
    assert_same(found, EXPECTED)
    assert found["ints"].flags.writeable
    assert found["floats"].flags.writeable


def test_a_sequence_example_is_its_context_and_its_lists():
    steps = {"steps": [np.array([1]), np.array([2, 3])]}
    assert_same(examples.load_sequence_example(SEQUENCE), (EXPECTED, steps))


def test_a_feature_with_no_kind_is_none():
    features = example_pb2.Features(feature={"a": example_pb2.Feature()})
    data = example_pb2.Example(features=features).SerializeToString()
    assert examples.load_example(data) == {"a": None}


def test_unpacked_numbers_and_repeated_keys_read_as_protobuf_defines():
    entries = [sized(1, b"a") + sized(2, sized(3, body)) for body in (b"\x08\1", b"\x08\2\x08\3")]
    data = sized(1, b"".join(sized(1, entry) for entry in entries))
    assert example_pb2.Example.FromString(data).features.feature["a"].int64_list.value == [2, 3]
    assert_same(examples.load_example(data), {"a": np.array([2, 3])})
    assert examples.kind_of(data) == "example"


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (EXAMPLE, "example"),
        (SEQUENCE, "sequence_example"),
        (EXAMPLE + sized(5, b"x"), None),
        (sized(1, sized(7, b"x")), None),
        (sized(1, b"a name"), None),
        (EXAMPLE[:-1], None),
        (b"\n", None),
    ],
)
def test_a_kind_must_account_for_every_byte(data, kind):
    assert examples.kind_of(data) == kind


def test_only_a_strict_read_refuses_feature_lists():
    assert_same(examples.load_example(SEQUENCE), EXPECTED)
    with pytest.raises(CorruptDataError, match="more than an Example"):
        examples.load_example(SEQUENCE, strict=True)


def test_damage_gives_a_value_or_our_error():
    rng = random.Random(0)
    refused = 0
    for _ in range(2000):
        data = damaged(rng, SEQUENCE)
        try:
            examples.load_sequence_example(data)
        except CorruptDataError:
            refused += 1
            assert examples.kind_of(data) is None
    assert refused > 1000


def random_example(rng):
    def number():
        return rng.getrandbits(rng.choice([1, 7, 8, 14, 15, 21, 22, 28, 29, 35, 63]))

    kinds = {
        "int": lambda: rng.choice([number(), -number()]),
        "float": rng.random,
        "byte": lambda: rng.randbytes(rng.choice([0, 3, 200])),
    }
    features = {
        f"é{k}": ([kinds[kind]() for _ in range(rng.randrange(12))], kind)
        for k, kind in enumerate(rng.choices(list(kinds), k=rng.randrange(1, 4)))
    }
    return TFRecordWriter.serialize_tf_example(features)


def test_the_extension_reads_only_what_protobuf_reads_and_gives_the_same():
    rng, read = random.Random(0), 0
    for _ in range(400):
        sound = random_example(rng)
        assert usual_example(sound) is not None
        for data in (sound, *(damaged(rng, sound) for _ in range(20))):
            if (found := usual_example(data)) is not None:
                expected, read = examples._any_example(data, strict=True), read + 1
                assert list(found) == list(expected)
                assert_same(found, expected)
    assert read > 1500
