"""The commands other than those that measure, fit and report."""
