import numpy as np
import pytest
from population_oracle import Oracle, thin_disc

from jaxsel.parts.discs import NovikovThorneDisc, PowerLawDisc


def test_thin_disc_matches_published_luminosity():
    assert NovikovThorneDisc().log_luminosity(*np.array([[-0.5], [8], [-1]])) == pytest.approx(44.677, abs=5e-4)


@pytest.mark.parametrize("efficiency", [0.038, 0.057, 0.1, 0.25, 0.4, 0.42])
@pytest.mark.parametrize(("mu", "colour", "cos_i"), [(4, 2.4, 0.5), (6.5, 1.7, 0.8), (8.5, 1.7, 0.8), (10.5, 1, 1)])
def test_thin_disc_matches_sum_over_rings(mu, colour, cos_i, efficiency):
    disc, log_edd = NovikovThorneDisc(colour_correction=colour, cos_i=cos_i), np.linspace(-2, 1, 7)
    log_l, above, below = (thin_disc(mu, log_edd + step, efficiency, colour, cos_i) for step in (0, 1e-4, -1e-4))
    log_efficiency = np.full(7, np.log10(efficiency))
    actual, jacobian = disc.log_eddington(log_l, mu, log_efficiency)
    np.testing.assert_allclose(actual, log_edd, atol=5e-5)
    np.testing.assert_allclose(jacobian, 2e-4 / (above - below), rtol=2e-4)
    np.testing.assert_allclose(disc.log_luminosity(log_edd, mu, log_efficiency), log_l, atol=5e-5)


def test_power_law_disc_matches_formula():
    mu, log_edd, log_efficiency = np.random.default_rng(0).uniform([6, -2, -1.4], [10, 0, -0.4], (20, 3)).T
    keys = {"colour_correction": 1.2, "cos_i": 0.6}
    expected = Oracle({"disc": {"kind": "power_law", **keys}}).compute_luminosity(mu, log_edd, log_efficiency)
    np.testing.assert_allclose(PowerLawDisc(**keys).log_luminosity(log_edd, mu, log_efficiency), expected, atol=1e-12)
