"""Measures of text that do not depend on a vocabulary, worked out in bulk on NumPy and Arrow."""
