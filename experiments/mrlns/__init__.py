"""The `mrlns` binary and its experiments."""
