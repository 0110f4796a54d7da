"""Refits and measures a recipe over resamples."""
