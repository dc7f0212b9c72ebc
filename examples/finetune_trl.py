"""Fine-tune under TRL's SFTTrainer, on data in any format that fastio reads.

    python examples/finetune_trl.py dialogues.jsonl tuned

The records are as TRL wants them: with "messages", with "prompt" and "completion", with "text",
or with "input_ids". They go through memory, as an Arrow table.
"""

import argparse

import datasets
import torch
from trl import SFTConfig, SFTTrainer

import fastio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("output")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    args = parser.parse_args()

    train, held_out = fastio.open(args.data).split([0.9, 0.1])
    config = SFTConfig(
        args.output,
        max_steps=args.steps,
        learning_rate=args.learning_rate,
        use_cpu=not torch.cuda.is_available(),
        bf16=torch.cuda.is_available(),
        report_to="none",
    )
    trainer = SFTTrainer(
        args.model,
        config,
        train_dataset=datasets.Dataset(train.to_arrow()),
        eval_dataset=datasets.Dataset(held_out.to_arrow()),
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    print(f"held-out loss: {before:.3f} before, {trainer.evaluate()['eval_loss']:.3f} after")


if __name__ == "__main__":
    main()
