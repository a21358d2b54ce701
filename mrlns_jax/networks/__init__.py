"""The building blocks of the sentiment models."""
