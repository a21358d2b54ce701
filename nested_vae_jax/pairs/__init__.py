"""Finds pairs, draws them, and holds some out."""
