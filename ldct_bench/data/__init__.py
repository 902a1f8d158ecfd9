"""From files to an index of pairs, and from the index to splits."""
