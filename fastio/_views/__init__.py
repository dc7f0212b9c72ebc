"""Records by number: stored shards, and each view over them. `reader` has the interface."""
