"""The libraries that tokenise: transformers says what the ids are, and fastokens is the fastest.

A tokenizer.json alone does not decide transformers' ids: its classes replace parts of the file, as
GPT2Tokenizer does SmolLM2's splitting of digits. So a name or a folder is loaded by transformers,
and only the tokenizer that it has built goes to the workers, which need not import it.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import itertools
import json
import os
import random
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.extras import imported, require

Ids = tuple[NDArray[Any], NDArray[np.int64]]  # of all texts end to end, and where each one's stop

_SWITCH = "FASTIO_FAST_TOKENIZER"
_COMPARED_SHARE = 1 / 512  # of the text; tokenizers is about a hundred times slower
_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]")
_PROBES = (
    "",
    " ",
    "Hello, world! It's 12345.678, isn't it? WE'LL see",
    "  def f(x):\r\n\t\treturn x**2   \n\n\n  1 22  333",
    "na\u00efve nai\u0308ve \ufb01n \u0130\u017f \u2167 \u00b2 \u212b\u00a0\u3000\u200b\ufeff.",
    "\u4e2d\u6587\u304b\u306a \ud55c\u1112\u1161 \u0645\u0631\u062d \u0928\u093f \u0e01\u0e33",
    "\U0001f468\u200d\U0001f469\u200d\U0001f467 \x00\x04\x1c\x7f\x85 \u2581a \U0010ffff",
)


def _require(module: str) -> Any:
    return require(module, "Tokenize", "'fastio[tokenize]'")


def _from_text(text: str) -> Any:
    """The tokenizers.Tokenizer whose `to_str` gave this."""
    tokenizers = _require("tokenizers")
    own = tokenizers.Tokenizer.from_str(text)
    # Its parser may be off in a score's last bit, which decides between splits that tie.
    if isinstance(own.model, tokenizers.models.Unigram):
        model = json.loads(text)["model"]
        scores = list(map(tuple, model["vocab"]))
        own.model = tokenizers.models.Unigram(scores, model["unk_id"], model["byte_fallback"])
    return own


def _flat(rows: list[list[int]]) -> Ids:
    stops = np.cumsum([len(row) for row in rows], dtype=np.int64)
    return np.fromiter(itertools.chain.from_iterable(rows), np.uint32), stops


def _probes(added: list[str]) -> list[str]:
    some = added[:32] + added[32:][-32:]
    return [*_PROBES, *(f"{one}a {one} b{one}c  {one}{one}\n{one.upper()}" for one in some)]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]


class Called:
    """A tokenizer of transformers that no tokenizer.json can stand for."""

    def __init__(self, tokenizer: Any, probes: list[list[int]]) -> None:
        self._tokenizer, self.end = tokenizer, tokenizer.eos_token_id
        vocabulary = tokenizer.get_vocab()
        self.last_id = max(itertools.chain(vocabulary.values(), *probes))
        self.identity = _digest(str([type(tokenizer), sorted(vocabulary.items()), probes]))

    def encode(self, texts: list[str]) -> Ids:
        return _flat(self._tokenizer(texts, verbose=False)["input_ids"] if texts else [])


class Described:
    """A tokenizer by its JSON. It loads in the process that first uses it."""

    def __init__(self, own: Any, end: int | None, splits_special: bool) -> None:
        """It changes `own`, which is a tokenizers.Tokenizer."""
        own.no_truncation()
        own.no_padding()
        own.encode_special_tokens = splits_special
        self.text, self.splits_special, self.end = own.to_str(), splits_special, end
        self.last_id = max([*own.get_vocab().values(), *own.encode("").ids], default=0)
        self.identity = _digest(f"{self.text} {splits_special}")

    def encode(self, texts: list[str]) -> Ids:
        may_be_fast = os.environ.get(_SWITCH) != "0"
        return _loaded(self.text, self.splits_special, may_be_fast).encode(texts)


class _Loaded:
    def __init__(self, text: str, splits_special: bool, may_be_fast: bool) -> None:
        self._reference = _from_text(text)
        self._reference.encode_special_tokens = self._splits_special = splits_special
        self._fast: Any = None
        self._credit = 0.0  # how many characters may be compared
        self._random = random.Random(0)
        if may_be_fast and not getattr(self._reference.model, "dropout", None):
            with contextlib.suppress(ImportError, ValueError):  # It takes only some kinds.
                self._fast = imported("fastokens").Tokenizer.from_json_str(text)
        added = [one.content for one in self._reference.get_added_tokens_decoder().values()]
        if self._fast is not None and not all(map(self._agrees_on, _probes(added))):
            self._fast = None

    def _agrees_on(self, text: str) -> bool:
        try:
            fast = self._fast.encode(text, True, self._splits_special)
        except ValueError:
            return False
        return fast.ids == self._reference.encode(text).ids

    def encode(self, texts: list[str]) -> Ids:
        if self._fast is not None and texts:
            with contextlib.suppress(ValueError):  # as for a text that is past its regex's limits
                ids, bounds = self._fast.encode_batch_flat(texts, True, self._splits_special)
                ids, bounds = np.frombuffer(ids, "<u4"), np.frombuffer(bounds, "<i8")
                self._compare(texts, ids, bounds)
                return ids, bounds[1:]
        return _flat([one.ids for one in self._reference.encode_batch_fast(texts)])

    def _compare(self, texts: list[str], ids: NDArray[Any], bounds: NDArray[Any]) -> None:
        self._credit += sum(map(len, texts)) * _COMPARED_SHARE
        while self._credit > 0:
            row = self._random.randrange(len(texts))
            self._credit -= len(texts[row]) + 64
            if (
                ids[bounds[row] : bounds[row + 1]].tolist()
                != self._reference.encode(texts[row]).ids
            ):
                raise RuntimeError(
                    f"fastokens and tokenizers give different ids for {texts[row][:60]!r}, so what"
                    f" has been saved can't be trusted; set {_SWITCH}=0 in the environment to use"
                    " only tokenizers, and save again with overwrite=True"
                )


_loaded = functools.lru_cache(maxsize=2)(_Loaded)


def engine_of(tokenizer: Any) -> Called | Described:
    if isinstance(tokenizer, str | os.PathLike):
        path = Path(tokenizer)
        if path.is_dir() and not any(path.glob("*config.json")):
            path /= "tokenizer.json"
        if path.is_file() or path.suffix == ".json":
            return _from_file(path)
        load = _require("transformers").AutoTokenizer.from_pretrained
        tokenizer = load(os.fspath(tokenizer), trust_remote_code=False)
    if hasattr(tokenizer, "eos_token_id") and callable(tokenizer):
        return _from_transformers(tokenizer)
    if not hasattr(tokenizer, "to_str"):
        raise TypeError(
            "tokenizer must be a name on the Hub, a folder, a tokenizer.json, or a tokenizer of"
            f" transformers or of tokenizers, not {type(tokenizer).__name__}"
        )
    own = _from_text(tokenizer.to_str())
    return Described(own, _usual_end(own), getattr(tokenizer, "encode_special_tokens", False))


def _from_file(path: Path) -> Described:
    if not path.is_file():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    tokenizers = _require("tokenizers")
    try:
        own = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers has no narrower type
        raise ValueError(f"{path} is no tokenizer.json: {error}") from None
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        with contextlib.suppress(FileNotFoundError):
            if token := json.loads(path.with_name(name).read_bytes()).get("eos_token"):
                end = own.token_to_id(token["content"] if isinstance(token, dict) else token)
                return Described(own, end, False)
    return Described(own, _usual_end(own), False)


def _usual_end(own: Any) -> int | None:
    """The file does not say which token ends a text. It is taken only where just one could."""
    special = {t.content: k for k, t in own.get_added_tokens_decoder().items() if t.special}
    ends = [t for t in special if t == "</s>" or any(w in t.lower() for w in ("end", "eos", "eot"))]
    return special[ends[0]] if len(ends) == 1 and ends[0] in _USUAL_ENDS else None


def _from_transformers(tokenizer: Any) -> Called | Described:
    added = list(tokenizer.get_added_vocab())
    if len(tokenizer) <= len(added):  # as transformers makes of a folder that has only a config
        raise ValueError(f"the tokenizer {tokenizer.name_or_path} has no vocabulary")
    texts = _probes(added)
    probes = [tokenizer(text, verbose=False)["input_ids"] for text in texts]
    backend = getattr(tokenizer, "backend_tokenizer", None)
    with contextlib.suppress(Exception):  # It has none, or one with parts in Python.
        own = _from_text(backend.to_str())  # type: ignore[union-attr]
        described = Described(own, tokenizer.eos_token_id, bool(tokenizer.split_special_tokens))
        if [own.encode(text).ids for text in texts] == probes:
            return described
    return Called(tokenizer, probes)
