"""Pair counts, estimators, resampling, abundances and windows."""
