"""w(θ) and its jackknife error from TreeCorr. As a command it does a job of one box, as a user would.

python benchmarks/with_treecorr.py JOB.toml
"""

import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import treecorr
from astropy.io import fits


def catalogue(ra_deg: np.ndarray, dec_deg: np.ndarray, **patches: Any) -> treecorr.Catalog:
    return treecorr.Catalog(ra=ra_deg, dec=dec_deg, ra_units="deg", dec_units="deg", **patches)


def jackknives(
    samples: Iterable[treecorr.Catalog], randoms: treecorr.Catalog, edges_deg: np.ndarray, **slop: float
) -> np.ndarray:
    """w and its error, of shape (sample, 2, bin). RR is counted once."""
    bins = {
        "min_sep": edges_deg[0],
        "max_sep": edges_deg[-1],
        "nbins": len(edges_deg) - 1,
        "sep_units": "deg",
    }

    def counts(*catalogues: treecorr.Catalog) -> treecorr.NNCorrelation:
        pairs = treecorr.NNCorrelation(bins | slop, var_method="jackknife", cross_patch_weight="match")
        pairs.process(*catalogues, num_threads=1)
        return pairs

    rr, found = counts(randoms), []
    for galaxies in samples:
        dd = counts(galaxies)
        w, variance = dd.calculateXi(rr=rr, dr=counts(galaxies, randoms))
        # TreeCorr divides DD and RR by N², where there are N (N − 1) ordered pairs.
        w = w + dd.weight / dd.tot / (rr.weight / rr.tot) / (galaxies.nobj - 1) + 1 / (randoms.nobj - 1)
        found.append([w, np.sqrt(variance)])
    return np.array(found)


def main() -> None:
    treecorr.set_omp_threads(1)
    job = tomllib.loads((path := Path(sys.argv[1])).read_text())
    (field,), clustering, rng = job["fields"], job["clustering"], np.random.default_rng(0)
    table, count = fits.getdata(path.with_name(field["catalogue"])), field["n_randoms"]
    heights = rng.uniform(*np.sin(np.radians(field["box"]["dec_deg"])), count)
    ra_deg, dec_deg = rng.uniform(*field["box"]["ra_deg"], count), np.degrees(np.arcsin(heights))
    some = slice(50_000)  # which is quicker than k-means on all, and as good
    centres = catalogue(ra_deg[some], dec_deg[some], npatch=clustering["patches"], rng=rng).patch_centers
    samples = []
    for series in job["samples"]:
        in_bin = table[(table["z"] >= series["z"][0]) & (table["z"] < series["z"][1])]
        thresholds = series.get("log_mstar_min")
        samples += [in_bin[in_bin["log_mstar"] >= one] for one in thresholds] if thresholds else [in_bin]
    found = jackknives(
        (catalogue(one["ra"], one["dec"], patch_centers=centres) for one in samples),
        catalogue(ra_deg, dec_deg, patch_centers=centres),
        np.geomspace(*clustering["theta_deg"], clustering["bins"] + 1),
    )
    np.save(path.with_name("treecorr.npy"), found)


if __name__ == "__main__":
    main()
