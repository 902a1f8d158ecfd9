"""A blinded reader study: the page that collects ratings, and the ratings that come back."""
