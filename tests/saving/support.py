"""The plain loop that every way of saving must equal, and executors that misbehave."""

import argparse
import json
import multiprocessing
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import fastio


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def records(ds):
    return [plain(record) for record in ds]


def documents(count):
    return [{"n": n, "text": "é" * (n % 7)} for n in range(count)]


def by_loop(source, function, batch_size):
    saved = []
    for start in range(0, len(source), batch_size):
        some = source[start : start + batch_size]
        columns = function({name: [record[name] for record in some] for name in some[0]})
        rows = zip(*columns.values(), strict=True)
        saved += [plain(dict(zip(columns, row, strict=True))) for row in rows]
    return saved


def uneven(batch):
    """Gives none, one or two records for each, which show where the batch was cut."""
    kept = [n for n in batch["n"] for _ in range(n % 3)]
    return {
        "n": np.array(kept, np.int32),
        "first": [batch["n"][0]] * len(kept),
        "ids": [np.arange(n % 5, dtype=np.uint16) for n in kept],
        "note": [None if n < 40 else f"n{n}" for n in kept],
    }


class Flaky:
    """Fails once, at record 70."""

    def __init__(self):
        self.firsts = []

    def __call__(self, batch):
        self.firsts.append(batch["n"][0])
        if self.firsts.count(70) == 1 and self.firsts[-1] == 70:
            raise ConnectionError
        return uneven(batch)


def opens(path, **options):
    try:
        fastio.open(path, **options)
    except (fastio.FastioError, FileNotFoundError):
        return False
    return True


def forking_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("fork"))


class Twice(Executor):
    """Runs each task twice at once, and answers with the later. It keeps them to be run again."""

    def __init__(self):
        self.tasks = []

    def submit(self, function, *arguments):
        self.tasks.append(lambda: function(*arguments))
        with ThreadPoolExecutor(2) as pool:
            ended = []
            for _ in range(2):
                pool.submit(function, *arguments).add_done_callback(ended.append)
        future = Future()
        future.set_result(ended[-1].result())
        return future


TEXTS = [
    "",
    " ",
    "<|endoftext|>",
    "It ends.<|endoftext|>",
    "  It's 12345.678,\r\n\tisn't it?  ",
    "na\u00efve nai\u0308ve \u4e2d\u6587 \U0001f468\u200d\U0001f469 \x00",
    "long " * 3000,
    *(argparse.__doc__ + json.__doc__).splitlines(),
]


def small_tokenizer():
    """A real byte-level BPE, whose file asks for cutting and padding."""
    from tokenizers import ByteLevelBPETokenizer, Tokenizer

    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(TEXTS, 500, show_progress=False, special_tokens=["<|endoftext|>"])
    tokenizer = Tokenizer.from_str(trained.to_str())
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    return tokenizer


def as_transformers(tokenizer, **options):
    from transformers import PreTrainedTokenizerFast

    options = {"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>", **options}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **options)


def from_the_hub(name):
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} can't be downloaded: {error}")
