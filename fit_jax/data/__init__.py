"""A user's data on its way to a model: columns, kinds of input, splits and the `Dataset`."""
