"""A dataset's documents as a table, and the one door to DuckDB.

`documents` has the names that SQL sees, and works out their values. `condition` judges each row, for `filter`.
"""
