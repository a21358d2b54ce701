"""Turns a backbone and its terms, or a baseline, into what the engine trains."""
