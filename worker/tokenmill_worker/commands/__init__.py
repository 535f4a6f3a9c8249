"""The commands that need the worker package. `tokenmill.cli` lists them."""
