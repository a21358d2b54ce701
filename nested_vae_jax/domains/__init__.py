"""Fits each domain's offsets, and subtracts them from codes and from the columns of the data."""
