"""Decoding audio: the rule, and the libraries that the core calls for it."""
