"""A survey's own randoms as its footprint: their cuts, their files and the area that they cover."""
