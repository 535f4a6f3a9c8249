"""A dataset's documents as a table, and the one door to DuckDB.

`documents` has the names that SQL sees, and works out their values. For `filter`, `condition` checks a user's SQL
and `judge` finds the first condition that each document fails. `query` answers a SELECT. For the dashboard, `scans`
searches and counts a stretch at a time.
"""
