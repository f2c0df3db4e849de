"""Occupation models, one to a file, each a pair of halotools components."""
