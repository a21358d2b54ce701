"""The `nested-vae` binary and its experiments."""
