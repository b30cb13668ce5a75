"""The declaration of fields: their descriptions and their limits."""

import math
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxsel import Free, InputError
from jaxsel.inference.nuts import SamplerSettings
from jaxsel.parts.base import Number, Part, Range, option, parameter, setting
from jaxsel.parts.cosmology import Cosmology
from jaxsel.parts.efficiency import LOG_EFFICIENCY_RANGE, Efficiency


class Example(Part):
    rate: Number = parameter(1.0, bounds=(0.1, 10), gt=0)
    order: int = option(2, ge=1)
    size: int | None = setting(None, ge=1, le=10_000)
    fractions: tuple[float, ...] = setting((), gt=0, lt=1)
    window: Range | None = setting(None, allow_infinite=True, ge=-5, le=5)
    threshold: float = setting(1.0, allow_infinite=True, gt=0)


def test_every_built_in_key_has_a_description():
    keys = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "keys.py"))
    classes = [part_class for tables in keys["list_chapters"]().values() for _, part_class in tables]
    fields = {f"{cls.__name__}.{field.name}": field for cls in classes for field in keys["list_keys"](cls)}
    assert len(fields) > 100
    assert [name for name, field in fields.items() if not field.metadata.get("description")] == []


@pytest.mark.parametrize(
    ("part_class", "keys", "message"),
    [
        (Example, {"rate": 0.0}, "rate: it must be above 0, not 0."),
        (Example, {"rate": math.nan}, "rate: it must be a finite number, not nan."),
        (Example, {"rate": Free(-1.0)}, "rate: start must be above 0, not -1."),
        (Example, {"order": 0}, "order: it must be at least 1, not 0."),
        (Example, {"size": 20_000}, "size: it must be at most 10,000, not 20,000."),
        (Example, {"size": np.int64(0)}, "size: it must be at least 1, not 0."),
        (Example, {"fractions": (0.5, 1.0)}, "fractions: each value must be below 1, not 1."),
        (Example, {"window": (-math.inf, 6.0)}, "window: each finite value must be at most 5, not 6."),
        (Example, {"window": (2.0, 1.0)}, "window: must be [low, high], not [2.0, 1.0]."),
        (Example, {"threshold": -math.inf}, "threshold: it must be above 0, not -inf."),
        (Example, {"threshold": math.nan}, "threshold: it must be above 0, not nan."),
        (Cosmology, {"hubble": 0.7}, "hubble: it must be at least 10, not 0.7. Its unit is km/s/Mpc."),
        (SamplerSettings, {"chains": 0}, "chains: it must be at least 1, not 0."),
    ],
)
def test_constructor_error_names_key_value_and_limit(part_class, keys, message):
    with pytest.raises(InputError) as error:
        part_class(**keys)
    assert str(error.value) == message


def test_integer_beyond_float_range_is_rejected():
    with pytest.raises(InputError, match="size: it must be"):
        Example(size=10**400)


def test_allow_infinite_accepts_open_ends():
    assert Example(window=(-math.inf, math.inf), threshold=math.inf).threshold == math.inf


def test_arrays_and_tracers_are_not_validated():
    assert Example(rate=np.array([-1.0, 1.0])).rate.shape == (2,)
    assert jax.eval_shape(lambda x: Example(rate=x, fractions=(x,), threshold=x).rate, -1.0).shape == ()


def test_efficiency_gradient_on_a_clip_is_the_mean_of_both_sides(x64):
    gradient = jax.jit(jax.vmap(jax.grad(lambda log_norm: Efficiency(log_norm=log_norm)(8.0))))
    low, high = LOG_EFFICIENCY_RANGE
    assert gradient(np.array([low - 0.1, low, -1.0, high, high + 0.1])).tolist() == [0, 0.5, 1, 0.5, 0]
