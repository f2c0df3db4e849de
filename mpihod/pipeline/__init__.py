"""Tasks, their stored results, and the ranks that run them."""
