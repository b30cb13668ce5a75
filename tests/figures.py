"""The fit that the tests of figures share, and access to what a figure shows."""

import functools

from matplotlib.text import Text

import jaxsel

# Errors of zero keep the programs small.
CONFIG = {
    "model": "relation",
    "method": "forward",
    "relation": {"alpha": {"start": 8.3}, "beta": {"start": 1.0}, "sigma": 0.3, "pivot": 11.0, "gamma": 0.5},
    "hosts": {"kind": "gaussian", "mean": 10.5, "width": 0.5},
    "eddington": {"mean": -1.0, "width": 0.3},
    "mass_error": {"scatter": 0.0},
    "survey": {"log_lbol_min": 45.3},
    "mock": {"size": 200, "z": [0.5, 2.0], "truth": {"relation": {"alpha": 8.4, "beta": 1.1}}},
    "fit": {"calibrate": False, "screen": False},
}


@functools.cache
def fit_sample():
    return jaxsel.load(CONFIG, jaxsel.load(CONFIG).mock()).fit()


def get_points(figure, label, axes=0):
    """Return the coordinates of each artist with this label."""
    artists = [artist for artist in figure.axes[axes].get_children() if artist.get_label() == label]
    assert artists, label
    return [a.get_xydata().T if hasattr(a, "get_xydata") else a.get_paths()[0].vertices.T for a in artists]


def render_texts(figure):
    figure.draw_without_rendering()
    return [text.get_text() for text in figure.findobj(Text)]
