"""Benchmarks. Each compares results before it times anything."""
