"""A run's folder: claiming it, recording findings in it, and going on from what it holds."""
