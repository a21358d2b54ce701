"""Measures and maps what a code keeps and forgets."""
