"""What a model has learned: odds ratios, importance, curves and separation."""
