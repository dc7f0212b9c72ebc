"""Save a folder's files as byte sequences, then read shuffled, padded epochs of them.

    python examples/demo.py [FOLDER]      # the Python standard library's source by default

Each file is cut into paragraphs, since sequences of mixed lengths are what training pads.
"""

import argparse
import re
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from fastio._core import instruction_set

BATCH_SIZE = 256
MAX_LENGTH = 2048
# Up to a blank line, or as much as fits.
PARAGRAPH = re.compile(rb".{1,%d}?\n\n|.{1,%d}" % (MAX_LENGTH - 2, MAX_LENGTH), re.DOTALL)


def list_files(folder: Path | None) -> list[Path]:
    if folder is not None:
        return sorted(path for path in folder.rglob("*") if path.is_file())
    library = Path(sysconfig.get_path("stdlib"))
    packages = [path for path in library.iterdir() if path.name != "site-packages"]
    return sorted([*library.glob("*.py"), *(p for top in packages for p in top.rglob("*.py"))])


def save(files: list[Path], work: Path) -> np.ndarray:
    """Writes a .fio file, and a flat file for NumPy. Returns the flat file's index."""
    offsets = [0]
    with fastio.Saver(work / "demo.fio") as saver, open(work / "flat.bin", "wb") as flat:
        for number, path in enumerate(files):
            content = path.read_bytes()
            flat.write(content)
            base = offsets[-1]
            for match in PARAGRAPH.finditer(content):
                sequence = np.frombuffer(match[0], np.uint8)
                saver.save({"bytes": sequence, "file": number, "start": match.start()})
                offsets.append(base + match.end())
    return np.array(offsets)


def check(ds: fastio.Dataset, files: list[Path]) -> None:
    """One shuffled epoch must give every byte of every file, and zeros as padding."""
    rebuilt = [bytearray(path.stat().st_size) for path in files]
    for batch in fastio.Loader(ds, BATCH_SIZE, collate=fastio.Pad(lengths="length")):
        for row, file, start, length in zip(*batch.values(), strict=True):
            rebuilt[file][start : start + length] = row[:length].tobytes()
            if row[length:].any():
                sys.exit(f"bad padding for {files[file]}")
    for path, content in zip(files, rebuilt, strict=True):
        if path.read_bytes() != content:
            sys.exit(f"{path} did not come back as it is")


def numpy_epoch(path: Path, offsets: np.ndarray, rng: np.random.Generator) -> Iterator[Any]:
    flat = np.asarray(np.memmap(path, np.uint8, "r"))
    order = rng.permutation(len(offsets) - 1)
    for first in range(0, len(order), BATCH_SIZE):
        indices = order[first : first + BATCH_SIZE]
        starts, stops = offsets[indices], offsets[indices + 1]
        batch = np.zeros((len(indices), (stops - starts).max()), np.uint8)
        for row, start, stop in zip(batch, starts.tolist(), stops.tolist(), strict=True):
            row[: stop - start] = flat[start:stop]
        yield batch


def epoch_seconds(epoch: Callable[[], Iterable[Any]]) -> float:
    seconds = []
    for _ in range(5):
        began = time.perf_counter()
        for _batch in epoch():
            pass
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    folder = parser.parse_args().folder
    files = list_files(folder)
    if not any(path.stat().st_size for path in files):
        sys.exit(f"there is nothing to read in {folder}")

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        offsets = save(files, work)
        ds = fastio.open(work / "demo.fio")
        print(f"Saved {len(files):,} files as {len(ds):,} sequences, {offsets[-1] / 1e6:,.1f} MB.")
        check(ds, files)
        print("A shuffled, padded epoch gives back every byte of every file.")

        loader = fastio.Loader(ds.select("bytes"), BATCH_SIZE)
        rng = np.random.default_rng(0)
        print(
            f"\nBatches of {BATCH_SIZE}, median of 5 epochs, instruction set {instruction_set()}:"
        )
        for label, epoch in (
            ("fastio, with checksums", lambda: loader),
            ("NumPy memmap, without", lambda: numpy_epoch(work / "flat.bin", offsets, rng)),
        ):
            seconds = epoch_seconds(epoch)
            records, gigabytes = len(ds) / seconds, offsets[-1] / seconds / 1e9
            print(f"  {label:<24}{records:>13,.0f} records/s{gigabytes:>8.2f} GB/s before padding")


if __name__ == "__main__":
    main()
