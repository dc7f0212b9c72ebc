"""JPEGs from the photographs that scikit-learn and scikit-image ship. Noise decodes otherwise."""

from __future__ import annotations

import importlib.util
import io
import random
from pathlib import Path

PHOTOS = {
    "sklearn": ["datasets/images/china.jpg", "datasets/images/flower.jpg"],
    "skimage": [
        "data/astronaut.png",
        "data/coffee.png",
        "data/motorcycle_left.png",
        "data/motorcycle_right.png",
        "data/rocket.jpg",
    ],
}
SIZES = [(500, 375), (500, 375), (500, 333), (375, 500)]  # ImageNet's commonest
_DISTINCT = 280


def photographs() -> list[Path]:
    specs = {package: importlib.util.find_spec(package) for package in PHOTOS}
    return [
        Path(spec.origin).parent / name
        for package, spec in specs.items()
        if spec is not None and spec.origin is not None
        for name in PHOTOS[package]
    ]


def write_jpegs(
    folder: Path, count: int, sizes: list[tuple[int, int]] = SIZES, sideways: bool = False
) -> None:
    """Parts of the photographs, at quality 90, in a folder for each.

    With `sideways` they are stored as phones store portraits: turned, with EXIF that says so.
    """
    from PIL import ExifTags, Image

    rng, originals = random.Random(0), [Image.open(path).convert("RGB") for path in photographs()]
    encoded = []
    for number in range(min(count, _DISTINCT)):
        image, (width, height) = originals[number % len(originals)], rng.choice(sizes)
        zoom = min(image.width / width, image.height / height) * rng.uniform(0.9, 1)
        left = rng.uniform(0, image.width - zoom * width)
        top = rng.uniform(0, image.height - zoom * height)
        box = (left, top, left + zoom * width, top + zoom * height)
        image, options = image.resize((width, height), Image.LANCZOS, box), {}
        if sideways:
            image, options["exif"] = image.transpose(Image.Transpose.ROTATE_90), Image.Exif()
            options["exif"][ExifTags.Base.Orientation] = 6
        image.save(file := io.BytesIO(), "JPEG", quality=90, **options)
        encoded.append(file.getvalue())
    for number in range(count):
        path = folder / f"class{number % _DISTINCT % len(originals)}" / f"{number:06}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encoded[number % _DISTINCT])


def write_masks(jpegs: Path, folder: Path) -> None:
    """For each of those, a PNG of a few regions that follow its colours, named by its number.

    Half have a palette, as VOC's do, and half are greys, as Cityscapes' are.
    """
    from PIL import Image, ImageFilter

    encoded: dict[int, bytes] = {}
    for path in jpegs.glob("*/*.jpg"):
        number = int(path.stem) % _DISTINCT
        if number not in encoded:
            mask = Image.open(path).filter(ImageFilter.GaussianBlur(10)).quantize(6, dither=0)
            if number % 2:
                mask = Image.frombytes("L", mask.size, mask.tobytes())
            else:
                mask.putpalette(bytes(range(256)) * 3)  # With fewer, it would be saved in 4 bits.
            mask.save(file := io.BytesIO(), "PNG")
            encoded[number] = file.getvalue()
        (folder / f"{path.stem}.png").write_bytes(encoded[number])
