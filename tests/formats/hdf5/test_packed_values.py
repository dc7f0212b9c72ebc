"""netCDF's scale_factor and add_offset."""

import h5py
import numpy as np
import pytest

import fastio

STORED = np.array([[100, -1], [200, 300]], np.int16)
MEANT = [[274, np.nan], [275, 276]]


def write(name="t", stored=STORED, options=(), **attributes):
    with h5py.File("a.nc", "w") as file:
        file.create_dataset(name, data=stored, **dict(options)).attrs.update(attributes)


@pytest.mark.parametrize("layout", [{}, {"compression": "gzip"}])
@pytest.mark.parametrize(
    ("name", "options", "values"),
    [
        ("t", {}, lambda ds: ds.batch([0, 1])["t"]),
        ("t", {"fields": "t"}, lambda ds: np.array([record["t"] for record in ds])),
        ("0", {}, lambda ds: ds[0]),
        ("g/t", {"record": "group"}, lambda ds: ds[0]["t"]),
        ("t", {"record": "file"}, lambda ds: ds[0]["t"]),
    ],
)
def test_packed_values_need_decode(make, layout, name, options, values):
    scales = {"scale_factor": np.float32([0.01]), "add_offset": np.float32(273)}
    write(name, options=layout, _FillValue=np.int16(-1), **scales)
    with pytest.raises(fastio.FormatError, match=r"a\.nc.*scale_factor.*decode=True.*decode=False"):
        values(fastio.open("a.nc", **options))
    meant = values(fastio.open("a.nc", decode=True, **options))
    np.testing.assert_allclose(meant, MEANT)
    assert (meant.dtype, meant.shape) == (np.float32, (2, 2))
    stored = values(fastio.open("a.nc", decode=False, **options))
    np.testing.assert_array_equal(stored, STORED, strict=True)


def test_a_scale_that_changes_nothing_is_not_asked_about(make):
    write(scale_factor=1.0, add_offset=0.0)
    assert fastio.open("a.nc").batch([0, 1])["t"].tolist() == STORED.tolist()


def test_decode_knows_unsigned_bytes_and_missing_floats(make):
    write(stored=np.int8([1, -2]), scale_factor=0.5, _Unsigned="true")
    assert [record["t"] for record in fastio.open("a.nc", decode=True)] == [0.5, 127]
    write(stored=[1.5, -9999], missing_value=-9999.0)
    np.testing.assert_array_equal(fastio.open("a.nc", decode=True).column("t"), [1.5, np.nan])
