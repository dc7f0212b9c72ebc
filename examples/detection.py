"""Train a small detector on data in COCO's layout, as it was downloaded.

    python examples/detection.py coco/val2017 coco/annotations/instances_val2017.json

The cell of a grid that holds a box's centre must give the box's class and its corners.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from image_classifier import NORMALIZED, network
from torch import nn

import fastio

CELL = 16  # pixels, the network's stride


def coco(folder: str, annotations: str) -> tuple[fastio.Dataset, int]:
    """A record for each image, and the number of classes. Labels start at 1."""
    categories = fastio.open(annotations, key="categories")
    label_of = {category["id"]: label for label, category in enumerate(categories, 1)}
    boxes, labels = defaultdict(list), defaultdict(list)
    for one in fastio.open(annotations, key="annotations"):
        if not one.get("iscrowd"):
            boxes[one["image_id"]].append(one["bbox"])
            labels[one["image_id"]].append(label_of[one["category_id"]])
    images = fastio.open(annotations, key="images")
    ids = images.column("id").tolist()
    targets = {
        "boxes": [np.array(boxes[id_], np.float32).reshape(-1, 4) for id_ in ids],
        "labels": [np.array(labels[id_], np.int64) for id_ in ids],
    }
    ds = fastio.merge([images.select(["file_name"]), targets])
    return ds.with_files("file_name", Path(folder, "{}")), len(categories)


def loss_of(grid: torch.Tensor, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """`grid` is (batch, rows, columns, 4 + 1 + classes). Class 0 is the background."""
    keep = batch["keep"]  # false for padding, and for boxes that the crop has removed
    boxes = batch["boxes"][keep] / CELL
    cells = ((boxes[:, :2] + boxes[:, 2:]) / 2).long()
    at = keep.nonzero()[:, 0], cells[:, 1], cells[:, 0]
    classes = torch.zeros(grid.shape[:3], dtype=torch.int64, device=grid.device)
    classes[at] = batch["labels"][keep]
    misses = (grid[at][:, :4] - (boxes - cells.repeat(1, 2))).abs().sum() / max(4 * len(boxes), 1)
    return misses + nn.functional.cross_entropy(grid[..., 4:].flatten(0, 2), classes.flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images")
    parser.add_argument("annotations")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=320, help="the side of each crop")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    ds, classes = coco(args.images, args.annotations)
    # exif=False takes the boxes to lie on the stored pixels, as torchvision's CocoDetection does.
    options = {"scale": (0.5, 1), "flip": True, "exif": False, **NORMALIZED}
    rules = {
        "image": fastio.DecodeImage(args.size, "random", source="file_name", **options),
        "boxes": fastio.Boxes("image", "xywh", valid="keep"),
        "labels": fastio.Pad(),
    }
    loader = fastio.Loader(ds, args.batch_size, collate=rules, device=device)

    torch.manual_seed(0)
    model = nn.Sequential(*network(1)[:12], nn.Conv2d(128, 5 + classes, 1)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for epoch in range(args.epochs):
        total = 0.0
        for batch in loader:
            loss = loss_of(model(batch["image"]).permute(0, 2, 3, 1), batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}", flush=True)


if __name__ == "__main__":
    main()
