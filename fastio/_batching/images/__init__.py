"""Images, their masks and their boxes: the rules, and the libraries that decode them."""
