"""Train a small convolutional network on a folder of JPEGs, and resume it exactly.

    python examples/image_classifier.py FOLDER checkpoint.pt

FOLDER has a subfolder per class. Stop the job at any moment and run the same command again: every
image gets the crop that it would have got, so on a CPU it ends with the same weights.
"""

import argparse
from pathlib import Path

import torch
from torch import nn

import fastio

NORMALIZED = {"dtype": "float32", "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in ((3, 16), (16, 32), (32, 64), (64, 128)):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.GroupNorm(4, after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes))


@torch.no_grad()
def evaluate(model: nn.Module, loader: fastio.Loader) -> str:
    right = total = 0
    for images, labels, ok in loader:
        right += int(((model(images).argmax(dim=1) == labels) & ok).sum())
        total += int(ok.sum())
    return f"right on {right} of {total} held-out images"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--size", type=int, default=128, help="the side of each crop")
    parser.add_argument("--save-every", type=int, default=100, help="steps between checkpoints")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    ds = fastio.open(args.folder, format="files")
    train, held_out = ds.split([0.9, 0.1])
    # With decoded=, an image that won't decode is marked, and the run goes on without it.
    augmented = fastio.DecodeImage(args.size, "random", flip=True, decoded="ok", **NORMALIZED)
    centered = fastio.DecodeImage(args.size, crop_fraction=0.875, decoded="ok", **NORMALIZED)
    loader = fastio.Loader(train, args.batch_size, collate={0: augmented}, device=device)
    checks = fastio.Loader(
        held_out, args.batch_size, shuffle=False, collate={0: centered}, device=device
    )

    torch.manual_seed(0)
    model = network(len(ds.metadata["classes"])).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if args.checkpoint.exists():
        for name, state in torch.load(args.checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)

    def checkpoint() -> None:
        partial = args.checkpoint.with_suffix(".partial")
        torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
        partial.replace(args.checkpoint)

    while (epoch := loader.epoch) < args.epochs:
        for step, (images, labels, ok) in enumerate(loader, 1):
            losses = nn.functional.cross_entropy(model(images), labels, reduction="none")
            optimizer.zero_grad()
            (losses * ok).mean().backward()
            optimizer.step()
            if step % args.save_every == 0:
                checkpoint()
                print(f"epoch {epoch}: saved after {loader.position} images", flush=True)
        checkpoint()
        print(f"epoch {epoch}: {evaluate(model, checks)}", flush=True)


if __name__ == "__main__":
    main()
