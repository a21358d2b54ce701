"""The baselines and controls of NestedVAE. Each file has a pure loss and the model that trains with it."""
