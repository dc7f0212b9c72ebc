"""Every classic reader in a worker, and the package where torch is missing."""

import h5py
import numpy as np
import pytest
import torch

from fastio import compat
from tests.compat.support import run


class Everything(torch.utils.data.Dataset):
    """One worker reads them all, since starting one takes seconds."""

    def __init__(self, folder):
        points = [[np.arange(3), np.array(n)] for n in range(4)]
        self.flows, self.loaders = [], []
        for name, paths in {"LMDB": (), "Numpy": (), "TFRecord": (), "HDF5": (["x", "y"],)}.items():
            serializer = getattr(compat, f"{name}Serializer")
            serializer.save(points, folder / name, *paths)
            self.flows.append(serializer.load(folder / name, *paths))
        for format in ("fio", "datasaver"):
            with compat.DataSaver(folder / format, format=format) as saver:
                saver.save(points[2])
            self.loaders.append(compat.DataLoader(folder / format, shuffle=True))
        compat.create_mmap([("a", {"n": 5}, [])], folder / "json")
        self.values = compat.MMAPDataset(folder / "json")
        with h5py.File(folder / "faces.h5", "w") as file:
            file["data"], file["label"] = np.ones((2, 3, 2, 2), "u1"), [8, 9]
        self.faces = [
            compat.HDF5Dataset([folder / "faces.h5"], compat.getitem_func, {}, opener=opener)
            for opener in (compat.default_opener, h5py.File)
        ]
        for name in ("good", "bad"):
            (folder / name).mkdir()
            (folder / name / "file").write_text(name)
        self.binaries = compat.BinaryDataset(folder / "good", folder / "bad")
        self.sampler = compat.RandomChunkSampler(self.binaries, 2)

    def __len__(self):
        return 1

    def __getitem__(self, index):
        x, y = compat.pad_collate_func(self.binaries.__getitems__(list(self.sampler)))
        found = [sorted(int(point[1]) for point in flow) for flow in self.flows]
        found += [int(loader.getItem()[1]) for loader in self.loaders]
        return [*found, self.values[0], *(int(ds[1]["label"]) for ds in self.faces)], x, y


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_every_reader_works_in_a_worker_after_the_parent_has_read(tmp_path, method):
    ds = Everything(tmp_path)
    loader = torch.utils.data.DataLoader(
        ds, batch_size=None, num_workers=1, multiprocessing_context=method, timeout=90
    )
    for found, x, y in (ds[0], *loader, ds[0]):
        assert found == [[0, 1, 2, 3]] * 4 + [2, 2, {"n": 5}, 9, 9]
        assert (x.tolist(), y.tolist()) == ([[104, 112, 112, 101], [99, 98, 101, 0]], [0, 1])


def test_only_the_torch_datasets_need_torch(tmp_path):
    code = """
import sys
sys.modules["torch"] = sys.modules["tensorflow"] = None
import numpy as np
from fastio import compat
assert not {"h5py", "lmdb", "tqdm", "isal"} & set(sys.modules)
compat.DataSaver(sys.argv[1] + "/a").save([np.ones(1)])
compat.create_mmap([("a", 1, [])], sys.argv[1])
compat.TFRecordSerializer.save([[1], [2]], sys.argv[1] + "/b")
print(len(compat.DataLoader(sys.argv[1] + "/a")), end=" ")
print(len(compat.TFRecordSerializer.load(sys.argv[1] + "/b")))
try:
    compat.MMAPDataset
except ImportError as error:
    print(error)
"""
    lengths, refusal = run(code, tmp_path).splitlines()
    assert lengths == "1 2" and refusal.endswith("pip install torch")


def test_every_public_name_exists():
    assert all(callable(getattr(compat, name)) for name in compat.__all__)
    assert set(compat.__all__) <= set(dir(compat)) and not hasattr(compat, "Missing")
