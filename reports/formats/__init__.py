"""Text, tables and scores as LaTeX, as CSV and as the page's data."""
