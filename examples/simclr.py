"""Train a small network with no labels, as SimCLR does: two views of an image must find each other.

    python examples/simclr.py FOLDER

Both views come from one decoding. Each has its own crop, flip and colours.
"""

import argparse

import torch
from image_classifier import NORMALIZED, network
from torch import nn

import fastio

TEMPERATURE = 0.2


def contrastive_loss(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Each row must be nearer to its partner than to any other row of either."""
    both = nn.functional.normalize(torch.cat([a, b]))
    scores = (both @ both.T / TEMPERATURE).fill_diagonal_(-torch.inf)
    return nn.functional.cross_entropy(
        scores, torch.arange(len(both), device=a.device).roll(len(a))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--size", type=int, default=96, help="the side of each view")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    ds = fastio.merge({"image": fastio.open(args.folder, format="files").select(0)})
    jitter = fastio.ColorJitter(0.4, 0.4, 0.4, 0.1, p=0.8, grey=0.2)
    view = fastio.DecodeImage(
        args.size, "random", flip=True, augment=[jitter], source="image", **NORMALIZED
    )
    loader = fastio.Loader(ds, args.batch_size, collate={"a": view, "b": view}, device=device)

    torch.manual_seed(0)
    model = nn.Sequential(*network(64), nn.BatchNorm1d(64)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for epoch in range(args.epochs):
        total = 0.0
        for batch in loader:
            loss = contrastive_loss(*model(torch.cat([batch["a"], batch["b"]])).chunk(2))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}", flush=True)


if __name__ == "__main__":
    main()
