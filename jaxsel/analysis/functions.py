"""The likelihood as a function for users' own JAX code. It computes in float64 whether or not they enabled that."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxsel.analysis.combined import DataBySample, SummedLikelihood, map_samples
from jaxsel.analysis.samples import Samples
from jaxsel.analysis.setup import Setup
from jaxsel.counts import adopt_errors
from jaxsel.files.catalogue.column_mapping import normalise_error_constants
from jaxsel.model import Model, ObjectCounter, Scalar
from jaxsel.parts.free import Free
from jaxsel.parts.tree import assign_values, check_parameter_names, convert_to_float64, free_parameters, iter_parameters
from jaxsel.programs import compile_program


class _LogLikelihood(eqx.Module):
    likelihood: SummedLikelihood
    data: DataBySample

    def __call__(self, model: Model) -> Scalar:
        return self.likelihood(model, self.data)


class _ExpectedCount(eqx.Module):
    counters: dict[str, ObjectCounter[Model]]  # by sample

    def __call__(self, model: Model) -> Scalar:
        counts = [self.counters[name].compute_expected_count(own) for name, own in model.split_by_sample().items()]
        return jnp.stack(counts).sum()


type _ModelFunction = _LogLikelihood | _ExpectedCount
type _Builder = Callable[[Model], _ModelFunction]  # its argument has every parameter free that will vary


class LikelihoodFunctions:
    """Traceable functions of parameter values. `load_samples` is called only by those that need a catalogue."""

    def __init__(self, setup: Setup, load_samples: Callable[[], Samples]) -> None:
        model, self._setup = setup.model, setup
        self._model, self._load_samples, self._parameters = model, load_samples, dict(iter_parameters(model))
        self._start_model = convert_to_float64(model)
        self._cache: dict[tuple[_Builder, tuple[str, ...]], _ModelFunction] = {}

    def log_likelihood(self, values: Mapping[str, ArrayLike]) -> Scalar:
        return self._call(self._build_log_likelihood, values)

    def compute_expected_count(self, values: Mapping[str, ArrayLike]) -> Scalar:
        return self._call(self._build_expected_count, values)

    def _build_log_likelihood(self, model: Model) -> _LogLikelihood:
        samples = dataclasses.replace(self._load_samples(), model=model)
        likelihood = convert_to_float64(samples.likelihood).refine_to_tolerance(self._start_model, samples.rows)
        return _LogLikelihood(likelihood, _prepare_data(likelihood, self._start_model, samples.rows))

    def _build_expected_count(self, model: Model) -> _ExpectedCount:
        def build_counter(sample: str, sample_model: Model) -> ObjectCounter[Model]:
            constants = normalise_error_constants(self._setup.data[sample].constants)
            rows = {name: np.array([value]) for name, value in constants.items()}
            return adopt_errors(sample_model.fitting.build_counter(), rows)

        return _ExpectedCount(convert_to_float64(map_samples(model, build_counter)))

    def _get_function(self, builder: _Builder, names: tuple[str, ...]) -> _ModelFunction:
        """Return the cached function of `names`. They are freed first, since a likelihood may omit fixed terms."""
        fixed_names = tuple(name for name in names if not isinstance(self._parameters[name], Free))
        if (builder, fixed_names) not in self._cache:
            with jax.enable_x64(True), jax.core.eval_context():
                self._cache[builder, fixed_names] = builder(free_parameters(self._model, fixed_names))
        return self._cache[builder, fixed_names]

    def _call(self, builder: _Builder, values: Mapping[str, ArrayLike]) -> Scalar:
        if not values.keys() <= self._parameters.keys():
            check_parameter_names(self._model, values)
        names, model = tuple(values), self._start_model
        function = self._get_function(builder, names)

        # JAX would run the backward pass after `enable_x64` has ended, so the gradient is taken here.
        @jax.custom_jvp
        @jax.enable_x64(True)
        def evaluate(*arguments: jax.Array) -> Scalar:
            return _evaluate(names, arguments, function, model)

        @evaluate.defjvp
        def differentiate(arguments: Sequence[jax.Array], tangents: Sequence[jax.Array]) -> tuple[Scalar, Scalar]:
            with jax.enable_x64(True):
                value, gradient = _evaluate_with_gradient(names, arguments, function, model)
            change = sum(derivative * tangent for derivative, tangent in zip(gradient, tangents, strict=True))
            with jax.enable_x64(True):
                return value, jnp.asarray(change, float)

        with jax.enable_x64(True):
            value = evaluate(*(v if isinstance(v, jax.core.Tracer) else jnp.asarray(v, float) for v in values.values()))
        # Without x64, JAX would round it to single precision at the caller's first use.
        return value if jax.enable_x64.value or isinstance(value, jax.core.Tracer) else jax.device_get(value)[()]


@functools.partial(compile_program, static_argnames=["names"])
def _evaluate(names: tuple[str, ...], arguments: Sequence[jax.Array], function: _ModelFunction, model: Model) -> Scalar:
    values = {name: argument.astype(float) for name, argument in zip(names, arguments, strict=True)}
    return function(assign_values(model, values))


@functools.partial(compile_program, static_argnames=["names"])
def _evaluate_with_gradient(
    names: tuple[str, ...], arguments: Sequence[jax.Array], function: _ModelFunction, model: Model
) -> tuple[Scalar, Sequence[jax.Array]]:
    return jax.value_and_grad(_evaluate, argnums=1)(names, arguments, function, model)


_prepare_data = compile_program(SummedLikelihood.prepare)
