"""Train a classifier from a CSV of labels and a folder of images.

    python examples/csv_images.py train.csv "train/{}.jpg" --image image_id --label breed

The second argument is each image's path or URL, with {} for the value in the column --image.
"""

import argparse

import torch
from torch import nn

import fastio


def network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.GroupNorm(4, after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(576, classes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv")
    parser.add_argument("template")
    parser.add_argument("--image", default="image_id", help="the column that names each file")
    parser.add_argument("--label", default="label", help="the column of classes")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--size", type=int, default=128, help="the side of each crop")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    table = fastio.open(args.csv, fields=[args.image, args.label])
    classes = sorted(set(table.column(args.label)))
    train, held_out = table.with_files(args.image, args.template).split([0.8, 0.2])

    def loader(ds: fastio.Dataset, is_training: bool) -> fastio.Loader:
        image = fastio.DecodeImage(args.size, flip=is_training, dtype="float32", mean=0.5, std=0.25)
        rules = {args.image: image, args.label: fastio.Codes(classes)}
        return fastio.Loader(ds, args.batch_size, shuffle=is_training, collate=rules, device=device)

    torch.manual_seed(0)
    model = network(len(classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    batches, checks = loader(train, True), loader(held_out, False)
    for epoch in range(args.epochs):
        for batch in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch[args.image]), batch[args.label]).backward()
            optimizer.step()
        with torch.no_grad():
            right = sum(
                int((model(batch[args.image]).argmax(1) == batch[args.label]).sum())
                for batch in checks
            )
        print(f"epoch {epoch}: right on {right} of {len(held_out)} held-out images", flush=True)


if __name__ == "__main__":
    main()
