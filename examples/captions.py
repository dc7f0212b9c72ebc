"""Train a small model to match images with their captions, as CLIP does, on scraped tars.

    python examples/captions.py FOLDER

FOLDER holds WebDataset's tars, such as img2dataset writes. A sample has a .txt, and a .jpg, a .png
or a .webp. Some are bad: other samples take their rows, and each epoch lists them.
"""

import argparse
import itertools
import zlib

import torch
from image_classifier import NORMALIZED, network
from simclr import contrastive_loss
from torch import nn

import fastio

WORDS = 2**14


def as_bags(captions: list[str], device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The arguments of an EmbeddingBag: the words' hashes, and where each caption starts."""
    words = [caption.lower().split() for caption in captions]
    hashes = [zlib.crc32(word.encode()) % WORDS for word in itertools.chain(*words)]
    starts = [0, *itertools.accumulate(map(len, words[:-1]))]
    return torch.tensor(hashes, device=device).long(), torch.tensor(starts, device=device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--size", type=int, default=128, help="the side of each crop")
    parser.add_argument("--skip-bad", type=int, default=1000, help="the most in an epoch")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    ds = fastio.open(args.folder)
    suffixes = [name for name in ("jpg", "jpeg", "png", "webp") if name in ds.fields]
    ds = ds.select([*suffixes, "txt"])
    image = fastio.DecodeImage(args.size, "random", scale=(0.9, 1), source=suffixes, **NORMALIZED)
    loader = fastio.Loader(
        ds, args.batch_size, collate={"image": image}, skip_bad=args.skip_bad, device=device
    )

    torch.manual_seed(0)
    model = nn.ModuleDict({"image": network(64), "text": nn.EmbeddingBag(WORDS, 64)}).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for epoch in range(args.epochs):
        total = 0.0
        for batch in loader:
            texts = model["text"](*as_bags(batch["txt"], device))
            loss = contrastive_loss(model["image"](batch["image"]), texts)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        for error in loader.skipped:
            print(f"skipped {error}")
        print(f"epoch {epoch}: loss {total / len(loader):.3f}", flush=True)


if __name__ == "__main__":
    main()
