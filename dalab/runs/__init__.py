"""From a request to a saved run, and from many runs to a table."""
