"""Dispatchers move tasks to workers: through Redis, or to local processes."""
