"""Where files are, and the cache of what is made from them."""
