"""Builds of the whole model, and the failures that they show."""
