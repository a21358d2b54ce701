"""Frozen pretrained models, which turn an image, a sound or a text into one vector."""
