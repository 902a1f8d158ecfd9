"""The slices that a report shows, in its figures and in the page's viewer."""
