"""Converts what earlier releases saved to the present format."""
