"""What both methods share: a `Dataset`, the plan of runs that fits models to it, and common layers."""
