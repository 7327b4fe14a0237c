"""All that is ours: the method `auto`, the automatic threshold, and the diagnostics."""
