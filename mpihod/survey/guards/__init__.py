"""The tests of the galaxies against their footprint and randoms, which refuse or flag a sample."""
