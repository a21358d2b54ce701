"""The objectives, as pure functions of arrays. They need JAX alone."""
