"""The one training loop, with its recipe, patches and checkpoints."""
