"""Saving a whole dataset: in order, in several processes, and so that it can be resumed."""
