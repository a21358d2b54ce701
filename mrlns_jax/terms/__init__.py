"""The loss terms that a method adds to a backbone's own loss."""
