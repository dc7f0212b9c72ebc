"""From what the user names to shards, and from shards and views to one numbering."""
