"""From rules to recipes: every decision about what a batch holds."""
