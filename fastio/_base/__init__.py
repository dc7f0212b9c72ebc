"""What all layers share: layouts, dtypes, limits, optional packages and argument checks."""
