"""Small datasets in every format, and every way of looking at one."""

import pickle

import h5py
import numpy as np

import fastio
from tests.formats.test_every_format import WRITERS


def _as_fio(path, rows):
    with fastio.Saver(path) as saver:
        for row in rows:
            saver.save([np.array(row)])


def _as_npy(path, rows):
    with open(path, "wb") as file:
        np.save(file, np.array(rows))


def _as_hdf5(**options):
    def write(path, rows):
        with h5py.File(path, "w") as file:
            file.create_dataset("row", data=np.array(rows), **options)

    return write


# Each way in which fastio reaches the rows: in place, by its own filters, and through h5py.
HDF5 = {
    "hdf5": _as_hdf5(),
    "hdf5-gzip": _as_hdf5(chunks=(2, 2), compression="gzip", shuffle=True, fletcher32=True),
    "hdf5-h5py": _as_hdf5(chunks=(2, 2), maxshape=(1000, None)),
    "hdf5-h5py-lzf": _as_hdf5(chunks=(2, 2), compression="lzf"),
}
FORMATS = {**WRITERS, **HDF5, "fio": _as_fio, "npy": _as_npy}


def write(name, path, count):
    """Returns the options that open it, and the files that hold it."""
    FORMATS[name](path, [[n % 256, 1 + n % 255] for n in range(count)])
    files = sorted(p for p in [path, *path.rglob("*")] if p.is_file() and "lock" not in p.name)
    return {"format": "files"} if name == "files" else {}, files


def frozen(value):
    """Equal only for values of the same types, shapes and bytes."""
    if isinstance(value, dict):
        return "dict", [(key, frozen(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [frozen(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    return pickle.dumps(value)


def answers(questions, refusals=fastio.FastioError):
    """By name, the answer to each question that is not refused."""
    found = {}
    for name, question in questions.items():
        try:
            found[name] = frozen(question())
        except refusals:
            continue
    return found
