"""Output folders: who owns one, how files reach it, and what is done."""

# Raise this whenever a release changes any id, mask or stored byte, so that a folder never mixes the two.
OUTPUT_VERSION = 3

# A step holds up to a few hundred bytes for each document of a part, however short the documents are.
PART_DOCUMENTS = 2_000_000
