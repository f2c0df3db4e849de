"""From a galaxy catalogue to halo-occupation posteriors."""
