"""Help for plugin authors: a working start, and the contract checks with explanations."""
