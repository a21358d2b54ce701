"""The kinds of column that a table may have."""
