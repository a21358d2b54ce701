"""Which modalities a model needs, and which would be enough for it."""
