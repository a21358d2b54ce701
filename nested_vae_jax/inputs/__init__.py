"""Reads what a user gives to the estimator or the command, and returns corrected values in its form."""
