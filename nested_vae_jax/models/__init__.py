"""NestedVAE as published and our version of it, with the bases that the baselines share."""
