"""Train a small network to tell spoken keywords apart, from a folder of clips.

    python examples/keyword_spotting.py FOLDER model.pt

FOLDER has a subfolder per keyword, as Speech Commands does. Clips of any kind, rate and length
become one second of log-mel features: a shorter one is padded, and a longer one is cropped.
"""

import argparse

import torch
from torch import nn

import fastio

MELS = 40


def network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before in (MELS, 64, 64):
        layers += [nn.Conv1d(before, 64, 5, 2, 2), nn.GroupNorm(4, 64), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(64, classes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("output")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--pattern", help="only these files, such as '*.wav'")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    ds = fastio.open(args.folder, format="files", pattern=args.pattern)
    train, held_out = ds.split([0.9, 0.1])
    options = {"batch_size": args.batch_size, "device": device, "skip_bad": 100}
    anywhere = fastio.DecodeAudio(16_000, 1, crop="random", features=fastio.LogMel(MELS))
    centered = fastio.DecodeAudio(16_000, 1, crop="center", features=fastio.LogMel(MELS))
    loader = fastio.Loader(train, collate={0: anywhere}, **options)
    # valid= is false where another clip has taken a bad one's row.
    checks = fastio.Loader(held_out, collate={0: centered}, shuffle=False, valid=2, **options)

    torch.manual_seed(0)
    model = network(len(ds.metadata["classes"])).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for epoch in range(args.epochs):
        for features, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(features), labels).backward()
            optimizer.step()
        with torch.no_grad():
            right = torch.cat([(model(x).argmax(dim=1) == y)[valid] for x, y, valid in checks])
        print(f"epoch {epoch}: right on {right.sum()} of {len(right)} held-out clips", flush=True)
    for error in loader.skipped:
        print(f"skipped {error}")
    torch.save({"model": model.state_dict(), "classes": ds.metadata["classes"]}, args.output)


if __name__ == "__main__":
    main()
