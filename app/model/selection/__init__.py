"""Model selection: validation splits, tuning and evaluation."""
