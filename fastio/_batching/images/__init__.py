"""Images: their rule, and the two libraries that decode them."""
