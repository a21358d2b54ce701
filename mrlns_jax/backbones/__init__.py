"""The disentangling models that MRLNS attaches to."""
