from fastio._batching.decoding import encoded_in, is_missing  # noqa: F401
