import numpy as np
import pytest

from mpihod.errors import InputError
from mpihod.hod.base import Hod
from mpihod.hod.registry import make_hod

GRID = np.arange(7.5, 16.5, 0.025)
VALUES = {
    "zheng07": np.array([[12.0, 0.3, 11.6, 12.8, 1.1], [11.3, 0.55, 12.21, 12.9, 0.7]]),
    "geach12": np.array(
        [[12.1, 0.5, 0.4, 0.6, 0.3, 12.1, 0.5, 1.0], [11.5, 0.2, 1.0, 0.1, 0.9, 12.4, 0.3, 0.8]]
    ),
}


@pytest.mark.parametrize("name", VALUES)
def test_the_batched_form_equals_the_halotools_components(name, haloes):
    hod = make_hod(name, haloes)
    through_halotools = Hod.central_and_rate(hod, VALUES[name], GRID + 0.003)
    batched = hod.central_and_rate(VALUES[name], GRID + 0.003)
    np.testing.assert_allclose(batched, through_halotools, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize(
    ("name", "edges"),
    [
        ("zheng07", ()),
        ("geach12", ()),
        ("leauthaud11", (10.0,)),
        ("leauthaud11", (10.3, 10.7)),
        ("tinker13", (10.3, 10.7)),
    ],
)
def test_populated_haloes_have_the_stated_moments(name, edges, haloes_in):
    hod = make_hod(name, haloes_in(), *edges)
    if name == "leauthaud11":
        values = hod.published_values()
    else:
        values = VALUES[name][0] if name in VALUES else hod.values_from({}, "test")
    cells, each = np.searchsorted(GRID, [12.0, 12.4, 13.4]), 100_000
    stated = np.array(hod.moments(values[np.newaxis], GRID))[:, 0, cells]
    drawn = hod.populate(values, np.repeat(GRID[cells], each), np.random.default_rng(1))
    centrals, satellites = np.reshape(drawn, (2, 3, each))
    products = np.array([centrals, satellites, centrals * satellites, satellites * (satellites - 1)])
    error = np.sqrt(np.maximum(products.var(axis=2), 4 / each) / each)
    assert centrals.max() == 1
    assert (np.abs(products.mean(axis=2) - stated) < 4 * error).all()


def test_an_unknown_name_gets_the_nearest(haloes_in):
    with pytest.raises(InputError, match="Did you mean 'tinker13'"):
        make_hod("tinker2013", haloes_in(), 10.0)
