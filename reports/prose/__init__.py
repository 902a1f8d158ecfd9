"""What the methods paragraph and the captions say about a run."""
