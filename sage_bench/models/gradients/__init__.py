"""Fast gradients with respect to rows, shared by attacks, adversarial training and the battery."""
