"""Mask files for tests, written without the code that reads them."""

import pickle

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from mpihod.core.sphere import unit_vectors
from mpihod.io.masks import read_mask
from mpihod.io.settings import MaskSource
from mpihod.survey.randoms.own import read_footprint
from mpihod.survey.settings import FootprintSettings


def footprint_of(box=None, **settings):
    box = box and {"ra_deg": box[:2], "dec_deg": box[2:]}
    return read_footprint(FootprintSettings(box=box, **settings), ("ra", "dec"))


def mask_of(path, veto=False, **settings):
    """As another rank would get it."""
    return pickle.loads(pickle.dumps(read_mask(MaskSource(file=path, **settings), veto=veto)))


def scatter(box, count, seed=0):
    rng = np.random.default_rng(seed)
    sines = rng.uniform(*np.sin(np.radians(box[2:])), count)
    return rng.uniform(*box[:2], count) % 360, np.degrees(np.arcsin(sines))


def cap_area_deg2(radius_deg):
    return 2 * np.pi * (1 - np.cos(np.radians(radius_deg))) * np.degrees(1) ** 2


def written(path, text):
    path.write_bytes(text.encode())
    return path


def mangle_cap(ra, dec, radius_deg):
    """A negative radius gives the outside of the circle."""
    return [*unit_vectors(ra, dec), np.sign(radius_deg) * (1 - np.cos(np.radians(radius_deg)))]


def mangle_text(polygons):
    lines = [f"{len(polygons)} polygons"]
    for i, (weight, caps) in enumerate(polygons):
        lines.append(f"polygon {i} ( {len(caps)} caps, {weight} weight, 0 pixel, 0 str):")
        lines += [" ".join(f"{number:.17g}" for number in cap) for cap in caps]
    return "\n".join(lines) + "\n"


def tangent_wcs(lon, lat, pixel_deg, size, turn_deg=0.0, axes=("RA---TAN", "DEC--TAN")):
    wcs = WCS(naxis=2)
    cos, sin = np.cos(np.radians(turn_deg)), np.sin(np.radians(turn_deg))
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix = axes, (lon, lat), [(size + 1) / 2] * 2
    wcs.wcs.cd = pixel_deg * np.array([[-cos, sin], [sin, cos]])
    return wcs


def write_image(path, values, wcs=None, **cards):
    header = wcs.to_header(relax=True) if wcs else fits.Header()
    header.update(cards)
    fits.PrimaryHDU(values, header).writeto(path)
    return path


def write_healpix(path, nside, values, pixels=None, **cards):
    columns = {"SIGNAL": values} if pixels is None else {"PIXEL": pixels, "SIGNAL": values}
    table = fits.BinTableHDU(np.rec.fromarrays(list(columns.values()), names=list(columns)))
    table.header.update(PIXTYPE="HEALPIX", NSIDE=nside, **cards)
    table.writeto(path)
    return path
