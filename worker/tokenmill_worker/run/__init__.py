"""Runs jobs: the phases of a long one, batches of small ones, and the local and fleet workers that take them."""
