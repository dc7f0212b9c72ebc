"""The `DecodeImage` rule: its outputs, the two decoders, and the values that hold an image."""
