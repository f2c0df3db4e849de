"""The tabulated halo model and its projection on the sky."""
