"""Full-reference metrics, the protocols and regions they apply to, and the score table."""
