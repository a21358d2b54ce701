"""Measurements of speed and memory. They are no tests, since their figures depend on the machine."""
