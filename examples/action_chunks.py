"""Train a policy that predicts a robot's next actions from its last two states.

    python examples/action_chunks.py DATASET

DATASET is a folder or a URL in LeRobot's layout, of version 2 or 3. Its videos are not read.
"""

import argparse

import numpy as np
import torch
from torch import nn

import fastio

STATE, ACTION, EPISODE = "observation.state", "action", "episode_index"


def errors(model: nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """One for each action that lies within its episode."""
    predicted = model(batch[STATE].flatten(1)).view_as(batch[ACTION])
    return (predicted - batch[ACTION]).abs().mean(2)[~batch[f"{ACTION}_is_pad"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("--chunk", type=int, default=16, help="how many actions to predict")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=256)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    steps = fastio.open(f"{args.dataset}/data", fields=[STATE, ACTION, EPISODE])
    # Neighbouring records share most of their rows, so whole episodes are held out.
    is_held_out = steps.column(EPISODE) % 10 == 0
    offsets = {STATE: [-1, 0], ACTION: range(args.chunk)}
    train = steps.filter(~is_held_out).frames(offsets, within=EPISODE)
    held_out = steps.filter(is_held_out).frames(offsets, within=EPISODE)
    batches = fastio.Loader(train, args.batch_size, drop_last=True, device=device)
    checks = fastio.Loader(held_out, 4096, shuffle=False, device=device)

    torch.manual_seed(0)
    n_inputs, n_outputs = (np.size(train[0][name]) for name in (STATE, ACTION))
    layers = nn.Linear(n_inputs, 256), nn.ReLU(), nn.Linear(256, n_outputs)
    model = nn.Sequential(nn.BatchNorm1d(n_inputs), *layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(args.epochs):
        model.train()
        for batch in batches:
            optimizer.zero_grad()
            errors(model, batch).mean().backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            error = torch.cat([errors(model, batch) for batch in checks]).mean()
        print(f"epoch {epoch}: a mean error of {error:.4f} on held-out episodes", flush=True)


if __name__ == "__main__":
    main()
