"""What a report is made of before it has a format, and how all of it looks."""
