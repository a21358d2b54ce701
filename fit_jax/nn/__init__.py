"""The layers, functions and CPU kernels that the networks of both methods use."""
