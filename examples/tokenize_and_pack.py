"""From Parquet text to packed batches. A second run finds the tokens, or finishes saving them.

python examples/tokenize_and_pack.py corpus/ tokens openai-community/gpt2
"""

import sys

import fastio

corpus, folder, tokenizer = sys.argv[1:]
tokens = fastio.open(corpus).save(folder, fastio.Tokenize(tokenizer), jobs=2, resume=True)
rows = tokens.packed(1024, too_long="split", labels="labels")
for batch in fastio.Loader(rows, 8):
    print(batch["input_ids"].shape)  # With output="torch", it is ready for model(**batch).
