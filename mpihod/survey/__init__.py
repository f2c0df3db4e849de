"""Catalogues, redshifts, selections, masks, randoms and patches."""
