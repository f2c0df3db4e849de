"""Randoms that are read in parts, and traced in bands, give what they give whole."""

import re

import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given, settings
from hypothesis import strategies as st
from mask_files import footprint_of
from scipy.spatial import KDTree
from spectroscopic import GALAXIES, RANDOMS, job_table, measured, surveyed

from mpihod.core import workers
from mpihod.core.errors import InputError
from mpihod.core.sphere import SQUARE_DEGREES_PER_STERADIAN, unit_vectors
from mpihod.core.workers import SortedRows, Workers, merged
from mpihod.io.randoms import order_by_position
from mpihod.survey.randoms.spacing import Spacing, traced_area


@pytest.fixture
def in_parts(monkeypatch):
    def patch():
        monkeypatch.setattr("mpihod.io.reader.ROWS_PER_PART", 300)
        monkeypatch.setattr("mpihod.io.randoms.RANDOMS_PER_BAND", 3000)
        monkeypatch.setattr(workers, "_RUNS_AT_ONCE", 3)

    return patch


@pytest.mark.parametrize(("side_deg", "south_deg"), [(0.02, 2), (1, -0.5), (8, -50)])
def test_the_discs_are_those_of_a_tree(side_deg, south_deg):
    ra, dec = np.random.default_rng(0).uniform(0, side_deg, (2, 3000)) + [[100], [south_deg]]
    ra = ra.astype(np.float32).astype(float)  # the order is no finer
    rows = order_by_position(ra, dec)
    spacing, vectors = Spacing.of(ra[rows], dec[rows], None, 3000), unit_vectors(ra[rows], dec[rows])
    discs_deg2 = np.pi * KDTree(vectors).query(vectors, [3, 9, 65])[0] ** 2 * SQUARE_DEGREES_PER_STERADIAN
    found = np.transpose([2 * spacing.near_deg2, 8 * spacing.far_deg2, 64 * spacing.wide_deg2])
    assert found == pytest.approx(discs_deg2, rel=side_deg * 0.003)  # the sky is taken as flat


@pytest.mark.parametrize("south_deg", [-90, 89])
def test_the_area_of_a_cap_round_the_pole(south_deg):
    low = np.sin(np.radians(south_deg))
    ra, height = np.random.default_rng(0).uniform([0, low], [360, 1], (30_000, 2)).T
    area_deg2 = 2 * np.pi * (1 - low) * SQUARE_DEGREES_PER_STERADIAN
    assert traced_area(ra, np.degrees(np.arcsin(height))).whole_deg2 == pytest.approx(area_deg2, rel=0.03)


def test_parts_and_bands_give_the_same_measurement(tmp_path, in_parts):
    randoms = RANDOMS.copy()
    randoms["w"][::97] = np.nan
    table = job_table(tmp_path, GALAXIES, [randoms[:5000], randoms[:0], randoms[5000:]], area_deg2=None)
    table["samples"] = [{"name": "near", "z": [0.4, 0.55]}]
    whole = measured(table)["near"]
    in_parts()
    parted = measured(table)["near"]
    assert parted["wp"].values == pytest.approx(whole["wp"].values, rel=1e-9)
    assert parted["wp"].errors == pytest.approx(whole["wp"].errors, rel=1e-9)
    assert parted.n_g == pytest.approx(whole.n_g, rel=0.02)


def test_holes_that_the_held_share_cannot_show_still_leave_the_area(tmp_path, in_parts, monkeypatch):
    in_parts()
    monkeypatch.setattr("mpihod.io.reader.ROWS_PER_PART", 4000)
    monkeypatch.setattr("mpihod.io.randoms.RANDOMS_PER_BAND", 30_000)
    monkeypatch.setattr("mpihod.survey.randoms.own._MOST_HELD", 2000)
    ra, dec = np.random.default_rng(0).uniform(0, 1, (2, 120_000))
    kept = np.hypot(ra * 25 % 1 - 0.5, dec * 25 % 1 - 0.5) > 0.3
    Table({"ra": ra[kept], "dec": dec[kept]}).write(path := tmp_path / "randoms.fits")
    sky = footprint_of(randoms=path)
    assert len(sky.held.ra_deg) == pytest.approx(2000, abs=200) and sky.count == kept.sum()
    assert sky.area_deg2 == pytest.approx(kept.mean(), rel=0.03)
    assert traced_area(sky.held.ra_deg, sky.held.dec_deg).whole_deg2 > 1.1 * kept.mean()


@pytest.mark.parametrize(("name", "value"), [("dec", 95), ("w", -2)])
def test_a_fault_gets_the_same_message(name, value, tmp_path, in_parts):
    randoms = RANDOMS.copy()
    randoms[name][[9001, 11_000]] = value
    table = job_table(tmp_path, GALAXIES, [randoms[:5000], randoms[5000:]])
    with pytest.raises(InputError, match="data row (4002|9002)") as of_whole:
        surveyed(table)
    in_parts()
    with pytest.raises(InputError, match=re.escape(str(of_whole.value))):
        surveyed(table)


class Counting(Workers):
    """Counts the reads of what it keeps."""

    reads = 0

    def keep(self, rows):
        counter = self

        class Counted:
            def __len__(self):
                return len(rows)

            def __getitem__(self, some):
                counter.reads += 1
                return rows[some]

        return Counted()


def shuffled_runs(count, rows_each, labels, counter, seed=0):
    label = np.random.default_rng(seed).integers(labels, size=(count, rows_each))
    rows = np.arange(label.size).reshape(label.shape)
    return label.ravel(), [SortedRows.of(*run, labels, counter) for run in zip(rows, label, strict=True)]


@settings(max_examples=20)
@given(st.integers(1, 150), st.integers(0, 9), st.integers(1, 20), st.integers(0, 99))
def test_merged_runs_are_the_stable_sort_of_all(count, rows_each, labels, seed):
    label, runs = shuffled_runs(count, rows_each, labels, Workers(), seed)
    (whole,) = merged("", [runs], 40, Workers())
    assert np.array_equal(whole.rows[:], np.argsort(label, kind="stable"))
    assert np.array_equal(whole.between(labels - 1, labels), np.flatnonzero(label == labels - 1))


def test_the_reads_of_a_merge_do_not_grow_as_the_square_of_the_runs(monkeypatch):
    monkeypatch.setattr(workers, "_RUNS_AT_ONCE", 4)
    reads = []
    for count in (16, 256):
        counter = Counting()
        merged("", [shuffled_runs(count, 50, 1000, counter)[1]], 50, counter)
        reads.append(counter.reads)
    assert reads[1] / reads[0] < 3 * 16
