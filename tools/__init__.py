"""Scripts that set up, generate and fetch. None is installed."""
