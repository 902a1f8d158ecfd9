"""One module per command. Each resolves its settings, and hands the lower layers the values that they use."""
