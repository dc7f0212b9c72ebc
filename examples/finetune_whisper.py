"""Fine-tune Whisper on Parquet files of speech, in batches of clips of like duration.

    python examples/finetune_whisper.py "data/train-*.parquet" tuned/

The files have the columns "audio" and "text", as datasets writes them. The clips may be any mix of
WAV, FLAC, MP3, Vorbis and Opus, at any rate. `--random-weights` takes the model's architecture
alone, with bytes as tokens, and so needs no download.
"""

import argparse
from collections.abc import Callable

import torch
import transformers

import fastio

RATE, SECONDS = 16_000, 30  # what Whisper hears


def untrained() -> tuple[torch.nn.Module, Callable[[str], list[int]]]:
    """The defaults of WhisperConfig are whisper-tiny's sizes."""
    model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig())
    return model, lambda text: [*text.encode(), model.config.eos_token_id]


def pretrained(name: str, language: str) -> tuple[torch.nn.Module, Callable[[str], list[int]]]:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.set_prefix_tokens(language, "transcribe")
    return model, lambda text: tokenizer(text).input_ids[1:]  # The model adds the first itself.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("output")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--random-weights", action="store_true")
    parser.add_argument("--freeze-encoder", action="store_true")
    parser.add_argument("--language", default="en")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-seconds", type=int, default=200, help="of speech in a batch")
    parser.add_argument("--learning-rate", type=float, default=1e-5)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    torch.manual_seed(0)
    model, tokenize = untrained() if args.random_weights else pretrained(args.model, args.language)
    if args.freeze_encoder:
        model.freeze_encoder()
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), lr=args.learning_rate)

    ds = fastio.open(args.data, fields=["audio", "text"])
    # A clip that is too long can't be cropped, since its text would then say more than it does.
    seconds = ds.durations("audio", fill=0)
    fits = (seconds > 0) & (seconds <= SECONDS)
    print(f"{fits.sum()} of {len(ds)} clips are sound, and last at most {SECONDS} s", flush=True)
    ds = ds.filter(fits).map(lambda row: {"audio": row["audio"], "labels": tokenize(row["text"])})

    # The encoder always takes 30 s. Like durations have like texts, so the decoder pads little.
    samples = (seconds[fits] * RATE).astype(int)
    sampler = fastio.BucketSampler(samples, max_tokens=args.batch_seconds * RATE)
    features = fastio.LogMel(model.config.num_mel_bins)
    rules = {
        "input_features": fastio.DecodeAudio(RATE, SECONDS, features=features, source="audio"),
        "labels": fastio.Pad(-100, dtype="int64"),
    }
    loader = fastio.Loader(ds, batch_sampler=sampler, collate=rules, device=device, skip_bad=100)

    for epoch in range(args.epochs):
        losses = []
        for batch in loader:
            loss = model(**batch).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: mean loss {sum(losses) / len(losses):.3f}", flush=True)
    model.save_pretrained(args.output)


if __name__ == "__main__":
    main()
