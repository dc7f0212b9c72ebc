"""From a folder of JPEGs to batches of random crops, in each library. All give uint8 in HWC."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fastio
from perf.harness import Pass

SIDE = 224
BATCH_SIZE = 64

Box = tuple[int, int, int, int]


class Job(NamedTuple):
    """The defaults are ImageNet's training."""

    folder: Path
    cores: int
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    is_random: bool = True  # whether it shuffles and flips

    def files(self) -> list[tuple[str, int]]:
        classes = enumerate(sorted(path for path in self.folder.iterdir()))
        return [(str(path), k) for k, folder in classes for path in sorted(folder.iterdir())]

    def box(self, width: int, height: int) -> Box:
        for _ in range(10):
            area = width * height * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(*map(math.log, self.ratio)))
            across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < across <= width and 0 < down <= height:
                left, top = random.randint(0, width - across), random.randint(0, height - down)
                return left, top, left + across, top + down
        return 0, 0, width, height

    def flips(self) -> bool:
        return self.is_random and random.random() < 0.5

    def rule(self, **options: Any) -> fastio.DecodeImage:
        options |= {"scale": self.scale, "ratio": self.ratio, "flip": self.is_random}
        return fastio.DecodeImage(SIDE, "random", layout="HWC", **options)


def loader(job: Job) -> Pass:
    ds = fastio.open(job.folder, format="files")
    batches = fastio.Loader(ds, BATCH_SIZE, shuffle=job.is_random, collate={0: job.rule()})
    return lambda: batches


def _data_loader(job: Job, ds: Any, **options: Any) -> Pass:
    from torch.utils.data import DataLoader

    if job.cores > 1:
        options |= {"num_workers": job.cores, "persistent_workers": True}
    batches = DataLoader(ds, BATCH_SIZE, shuffle=job.is_random, **options)
    return lambda: batches


def collate(job: Job) -> Pass:
    ds = fastio.open(job.folder, format="files")
    return _data_loader(job, ds, collate_fn=fastio.torch.Collate({0: job.rule()}))


class _PerItem:
    def __init__(self, job: Job, load: Callable[[Job, str], Any]) -> None:
        self.job, self.files, self.load = job, job.files(), load

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        path, label = self.files[index]
        return self.load(self.job, path), label


def _by_pillow(job: Job, path: str) -> Any:
    from PIL import Image

    with Image.open(path) as whole:
        image = whole if whole.mode == "RGB" else whole.convert("RGB")
        image = image.crop(job.box(*image.size)).resize((SIDE, SIDE), Image.BILINEAR)
    return np.array(image.transpose(Image.FLIP_LEFT_RIGHT) if job.flips() else image)


def _cropped_by_opencv(job: Job, pixels: Any) -> Any:
    """With its fastest smooth filter, which does not antialias."""
    import cv2

    left, top, right, bottom = job.box(pixels.shape[1], pixels.shape[0])
    pixels = cv2.resize(pixels[top:bottom, left:right], (SIDE, SIDE))
    return cv2.flip(pixels, 1) if job.flips() else pixels


def _by_opencv(job: Job, path: str) -> Any:
    import cv2

    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    return _cropped_by_opencv(job, cv2.imdecode(np.fromfile(path, np.uint8), flags))


def _by_simplejpeg(job: Job, path: str) -> Any:
    import simplejpeg

    data = Path(path).read_bytes()
    return _cropped_by_opencv(job, simplejpeg.decode_jpeg(data, fastdct=True, fastupsample=True))


def pillow(job: Job) -> Pass:
    return _data_loader(job, _PerItem(job, _by_pillow))


def opencv(job: Job) -> Pass:
    import cv2

    cv2.setNumThreads(0)
    return _data_loader(job, _PerItem(job, _by_opencv))


def simplejpeg(job: Job) -> Pass:
    import cv2
    import simplejpeg  # noqa: F401

    cv2.setNumThreads(0)
    return _data_loader(job, _PerItem(job, _by_simplejpeg))


def dali(job: Job) -> Pass:
    """It too decodes only the crop. A negative size has its resize flip at no cost."""
    from nvidia.dali import fn, pipeline_def

    paths, labels = map(list, zip(*job.files(), strict=True))

    @pipeline_def(batch_size=BATCH_SIZE, num_threads=job.cores, device_id=None)
    def define() -> Any:
        data, label = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=job.is_random)
        images = fn.decoders.image_random_crop(
            data, random_area=job.scale, random_aspect_ratio=job.ratio
        )
        width = fn.random.uniform(values=[SIDE, -SIDE if job.is_random else SIDE])
        return fn.resize(images, resize_x=width, resize_y=SIDE), label

    pipeline = define()

    def batches() -> Iterator[Any]:
        for _ in range(len(paths) // BATCH_SIZE):
            yield tuple(np.asarray(part.as_tensor()) for part in pipeline.run())

    return batches


class _Decoded(_PerItem):
    def __init__(self, job: Job) -> None:
        from PIL import Image

        super().__init__(job, lambda job, path: Image.open(path))


def ffcv(job: Job) -> Pass:
    """From its own file, which is written first and not timed."""
    from ffcv import fields, transforms
    from ffcv.fields import decoders
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    path = str(job.folder.with_suffix(".beton"))
    columns = {"image": fields.RGBImageField("jpg", jpeg_quality=90), "label": fields.IntField()}
    DatasetWriter(path, columns, num_workers=1).from_indexed_dataset(_Decoded(job))
    steps = [decoders.RandomResizedCropRGBImageDecoder((SIDE, SIDE), job.scale, job.ratio)]
    steps += [transforms.RandomHorizontalFlip()] if job.is_random else []
    batches = Loader(
        path,
        BATCH_SIZE,
        num_workers=job.cores,
        order=OrderOption.RANDOM if job.is_random else OrderOption.SEQUENTIAL,
        pipelines={"image": steps, "label": [decoders.IntDecoder()]},
    )
    return lambda: batches
