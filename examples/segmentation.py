"""Train a small network to give each pixel its class, on JPEGs and their PNG masks.

    python examples/segmentation.py VOC2012/JPEGImages VOC2012/SegmentationClass --classes 21

A mask has its image's name, and holds a class for each pixel, or 255 for none.
"""

import argparse
from pathlib import Path

import torch
from image_classifier import NORMALIZED, network
from torch import nn

import fastio

NO_CLASS = 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images")
    parser.add_argument("masks", type=Path)
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=256, help="the side of each crop")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    names = sorted(path.stem for path in args.masks.glob("*.png"))
    ds = fastio.merge({"image": names, "mask": names})
    ds = ds.with_files("image", Path(args.images, "{}.jpg"))
    train, held_out = ds.with_files("mask", args.masks / "{}.png").split([0.9, 0.1])

    def loader_of(part: fastio.Dataset, image: fastio.DecodeImage) -> fastio.Loader:
        rules = {"image": image, "mask": fastio.DecodeMask("image", NO_CLASS, dtype="int64")}
        return fastio.Loader(part, args.batch_size, collate=rules, device=device)

    cropped = fastio.DecodeImage(args.size, "random", scale=(0.3, 1), flip=True, **NORMALIZED)
    loader = loader_of(train, cropped)
    # The letterbox around a whole image has no class, so it is not counted.
    checks = loader_of(held_out, fastio.DecodeImage(args.size, "pad", **NORMALIZED))

    torch.manual_seed(0)
    head = nn.Conv2d(32, args.classes, 1), nn.Upsample(args.size, mode="bilinear")
    model = nn.Sequential(*network(1)[:6], *head).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for epoch in range(args.epochs):
        for batch in loader:
            scores = model(batch["image"])
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, batch["mask"], ignore_index=NO_CLASS).backward()
            optimizer.step()
        right = total = 0
        with torch.no_grad():
            for batch in checks:
                right += int((model(batch["image"]).argmax(dim=1) == batch["mask"]).sum())
                total += int((batch["mask"] != NO_CLASS).sum())
        print(f"epoch {epoch}: right on {right / total:.3f} of the held-out pixels", flush=True)


if __name__ == "__main__":
    main()
