"""Simple models that the others must beat."""
