"""From paths, globs and URLs to the open shards of one dataset."""
