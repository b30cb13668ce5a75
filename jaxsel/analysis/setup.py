"""A parsed config: the model, and the settings of the commands."""

import dataclasses
import importlib
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from jaxsel.analysis.combined import qualify_name
from jaxsel.analysis.corrections import resolve_corrections
from jaxsel.analysis.result_truth import RESULT_KEY, read_estimate, tabulate_fitted_model
from jaxsel.errors import InputError, UnknownNameError, join_keys, suggest_name
from jaxsel.files.catalogue import Data
from jaxsel.files.config import build_part, list_kinds, serialise_config
from jaxsel.files.overrides import apply_overrides, expand_dotted_keys
from jaxsel.inference.nuts import SamplerSettings
from jaxsel.inference.optimise.multistart import Multistart
from jaxsel.model import UNNAMED_SAMPLE, Model
from jaxsel.parts.base import ConfigTable, Part, setting
from jaxsel.parts.mock import MockSettings
from jaxsel.parts.tree import get_free_parameters
from jaxsel.results import Result

MODELS = ("relation", "population")  # each is defined in jaxsel/NAME/model.py
MAX_REALISATIONS = 100_000_000
MAX_COMBINATION_COUNT = 10_000  # of a sweep or a study


class FitSettings(Part):
    """The `fit` table."""

    starts: int | None = setting(
        None,
        ge=1,
        le=10_000,
        description="The number of starts of the search. By default, 1 for the relation and 24 for the population.",
    )
    intervals: bool = setting(True, description="Whether to compute profile-likelihood intervals, at −2Δln L = 1.")
    levels: tuple[float, ...] = setting(
        (),
        gt=0,
        lt=1,
        description="Probabilities of further profile intervals and of `contours`, such as `[0.68, 0.95, 0.997]`.",
    )
    contours: tuple[tuple[str, str], ...] = setting(
        (), description="Pairs of free parameters whose joint regions are traced, at `levels` or else at 68% and 95%."
    )
    by_sample: bool = setting(
        True, description="For several samples: whether to report each one's ln L and offset, and the fit without it."
    )
    cross_check: bool = setting(
        True, description="Whether to refit `joint` with `joint_forward`, and `full` with `joint`, if possible."
    )
    calibrate: bool | Literal["auto"] = setting(
        "auto", description='Whether to calibrate the intervals on mocks. "auto": below 10 objects per free parameter.'
    )
    check: bool = setting(False, description="Whether to test goodness of fit and no evolution against mocks.")
    against: str | tuple[str, ...] = setting(
        (), description="One or more [published relations](published.md) to test the fit against, with mocks."
    )
    screen: bool = setting(
        True, description="Whether to compare the sample's moments with replicas, for gross misfits."
    )
    mocks: int = setting(
        400, ge=100, le=1_000_000, description="The number of mocks for `check`, and the most for `calibrate`."
    )


class BatchSettings(Part):
    """The `batch` table."""

    realisations: int = setting(
        1000, ge=1, le=MAX_REALISATIONS, description="The number of mocks to draw and fit at each point of the sweep."
    )
    estimator: Literal["fit", "posterior"] = setting(
        "fit", description="Whether each mock gets a maximum-likelihood fit, or the posterior that `sample` would give."
    )
    sweep: ConfigTable = setting(
        default_factory=dict, description="A list of values for any config keys. Every combination is run."
    )
    width: int | None = setting(
        None, ge=1, le=2**16, description="The number of fits vectorised together. By default, chosen for the device."
    )
    chunk: int | None = setting(
        None, ge=1, le=2**20, description="The number of fits in each call. By default, chosen for the device."
    )

    def list_points(self) -> list[ConfigTable]:
        """Return every combination of the swept values, by dotted key."""
        axes = dict(_iter_sweep_axes(self.sweep))
        points = list(itertools.islice(itertools.product(*axes.values()), MAX_COMBINATION_COUNT + 1))
        if len(points) > MAX_COMBINATION_COUNT:
            raise InputError(f"has more than {MAX_COMBINATION_COUNT:,} points. Split it.", "batch.sweep")
        return [dict(zip(axes, point, strict=True)) for point in points]


class StudySettings(Part):
    """The `study` table, which runs one command on several variants of a config."""

    variants: dict[str, dict[str, ConfigTable]] = setting(
        default_factory=dict,
        description="Groups of named changes to the config. Every combination of one from each group is run.",
    )
    only: tuple[str, ...] = setting(
        (), description="Names of variants. In a group that has any of them, the other variants are not run."
    )
    show: tuple[str, ...] = setting((), description="The parameters to tabulate and plot. By default, all.")


SETTINGS = {"fit": FitSettings, "batch": BatchSettings, "sampler": SamplerSettings, "study": StudySettings}
PER_SAMPLE_TABLES = ("data", "mock")  # a sample overrides single keys of these, where it replaces a part as a whole


@dataclasses.dataclass(frozen=True)
class Setup:
    """A validated config.

    Attributes:
        model: The model, with its free parameters.
        data: The `data` table of each sample: the shared one, with the sample's overrides.
        mock: The `mock` table of each sample, likewise.
        shared_data: The top-level `data` table.
        shared_mock: The top-level `mock` table, which holds `truth`.
        fit: The `fit` table.
        batch: The `batch` table.
        sampler: The `sampler` table.
        study: The `study` table.
        seed: The seed of all random numbers.
        base_directory: The directory that relative paths are resolved against.
        raw_config: The config as it was given, after any changes and without defaults.
    """

    model: Model
    data: dict[str, Data]
    mock: dict[str, MockSettings]
    shared_data: Data
    shared_mock: MockSettings
    fit: FitSettings
    batch: BatchSettings
    sampler: SamplerSettings
    study: StudySettings
    seed: int
    base_directory: Path
    raw_config: ConfigTable

    @classmethod
    def parse(cls, config: Mapping[str, object], base_directory: Path, *changes: Mapping[str, object]) -> Self:
        """Validate `config`, after applying each of `changes`, whose keys may be dotted."""
        raw = dict(config)
        if isinstance(model := raw.get("model"), Model):
            raw |= {"model": model.kind} | {key: part for key, part in vars(model).items() if part is not None}
        raw = _normalise_truth(raw, base_directory)
        for change in map(expand_dotted_keys, changes):
            _check_change_has_effect(raw, change)
            raw = apply_overrides(raw, change, _import_model_class(change.get("model", raw.get("model"))))
            raw = _normalise_truth(raw, base_directory)
        model_class = _import_model_class(raw.get("model"))
        part_names = [field.name for field in dataclasses.fields(model_class)]
        known = ["model", *SETTINGS, *PER_SAMPLE_TABLES, "seed", *part_names]
        for key in raw.keys() - set(known):
            raise UnknownNameError(f"unknown key. {suggest_name(key, known)}", key)

        resolved = _resolve_truth(raw, base_directory)

        def build_table[P: Part](part_class: type[P], key: str) -> P:
            return _build_part_at(part_class, resolved.get(key, {}), key, base_directory)

        def build_per_sample[P: Part](part_class: type[P], key: str) -> tuple[P, dict[str, P]]:
            shared, by_sample = build_table(part_class, key), {}
            for name, sample in _get_sample_tables(raw).items():
                own = sample.get(key, {})
                table = apply_overrides(resolved.get(key, {}), own) if isinstance(own, Mapping) else own
                by_sample[name] = _build_part_at(part_class, table, f"samples.{name}.{key}", base_directory)
            return shared, by_sample or {UNNAMED_SAMPLE: shared}

        fit, batch = build_table(FitSettings, "fit"), build_table(BatchSettings, "batch")
        sampler, study = build_table(SamplerSettings, "sampler"), build_table(StudySettings, "study")
        shared_data, data = build_per_sample(Data, "data")
        shared_mock, mock = build_per_sample(model_class.mock_settings, "mock")
        for name, settings in mock.items():
            if settings.truth != shared_mock.truth:
                raise InputError(f"belongs in mock.truth.samples.{name}.", f"samples.{name}.mock.truth")
        model = resolve_corrections(build_part(model_class, _get_model_tables(raw), base_directory), shared_data, data)
        seed = _validate_seed(raw.get("seed", 0))
        return cls(model, data, mock, shared_data, shared_mock, fit, batch, sampler, study, seed, base_directory, raw)

    @property
    def multistart(self) -> Multistart:
        return Multistart(self.fit.starts or self.model.fitting.default_start_count, self.seed)

    def changed(self, changes: Mapping[str, object]) -> Self:
        """Return the setup with other values for some keys, which may be dotted."""
        return self.parse(self.raw_config, self.base_directory, changes)

    def build_truth(self) -> Model:
        """Return the model that mocks are drawn from: `model`, overridden by `mock.truth`."""
        truth = self.build_truth_with_free()
        # A shared part that every sample overrides is never simulated, so it may stay free.
        for sample, sample_model in truth.split_by_sample().items():
            for name in get_free_parameters(sample_model):
                key = f"mock.truth.{qualify_name(truth, sample, name)}"
                raise InputError("this parameter is free, so mocks need a true value for it here.", key)
        return truth

    def build_truth_with_free(self) -> Model:
        """As `build_truth`, but a parameter that has no true value stays free."""
        model_class, overrides = type(self.model), expand_dotted_keys(self.shared_mock.truth)
        tables = apply_overrides(_get_model_tables(self.raw_config), overrides, model_class, keep_free=False)
        truth = _build_part_at(model_class, tables, "mock.truth", self.base_directory)
        return resolve_corrections(truth, self.shared_data, self.data)

    def describe(self) -> dict[str, Any]:
        """Return the config as plain tables, with every default written out."""
        config = {"model": self.model.kind} | serialise_config(self.model) | {"seed": self.seed}
        config |= serialise_config({"fit": self.fit, "batch": self.batch, "sampler": self.sampler, "study": self.study})
        config |= serialise_config({"data": self.shared_data, "mock": self.shared_mock})
        for name, given in _get_sample_tables(self.raw_config).items():
            sample = config["samples"][name]
            if "eddington" not in given:  # a `per_sample` copy is made again, from the model's table or the truth's
                sample.pop("eddington", None)
            for key, part in (("data", self.data[name]), ("mock", self.mock[name])):
                sample[key] = _keep_given_keys(serialise_config(part), given.get(key, {}))
        return config


def _normalise_truth(config: ConfigTable, base_directory: Path) -> ConfigTable:
    """Return `config` with a `mock.truth` that is a result or its path as a table, which overrides can extend."""
    mock = config.get("mock")
    if not isinstance(mock, Mapping) or not isinstance(source := mock.get("truth"), str | Path | Result):
        return config
    config = config | {"mock": {**mock, "truth": {RESULT_KEY: source}}}
    return _resolve_truth(config, base_directory) if isinstance(source, Result) else config


def _resolve_truth(config: ConfigTable, base_directory: Path) -> ConfigTable:
    """Return `config` with `mock.truth.result` replaced by that result's fitted model, under the other overrides."""
    mock = config.get("mock")
    if not (isinstance(mock, Mapping) and isinstance(truth := mock.get("truth"), Mapping) and RESULT_KEY in truth):
        return config
    result = read_estimate(truth[RESULT_KEY], base_directory)
    if (model := Setup.parse(result.config, base_directory).model).kind != config["model"]:
        raise InputError(f"is a result of model = {model.kind!r}, not {config['model']!r}.", "mock.truth")
    fitted = expand_dotted_keys(tabulate_fitted_model(result, model, list(_get_sample_tables(config))))
    overrides = expand_dotted_keys({key: value for key, value in truth.items() if key != RESULT_KEY})
    return config | {"mock": {**mock, "truth": apply_overrides(fitted, overrides, type(model), keep_free=False)}}


def _build_part_at[P: Part](part_class: type[P], table: object, key: str, base_directory: Path) -> P:
    """Build the part whose table has the dotted name `key`, which prefixes the key of any InputError."""
    try:
        return build_part(part_class, table, base_directory)
    except InputError as error:
        raise error.prefix_key(key) from None


def _validate_seed(seed: object) -> int:
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or not 0 <= int(seed) < 2**63:
        raise InputError(f"must be an integer from 0 to 2^63 − 1, not {seed!r}.", "seed")
    return int(seed)


def _import_model_class(name: object) -> type[Model]:
    if name is None:
        raise InputError(f"is required. {suggest_name('', MODELS)}", "model")
    if name in MODELS:
        importlib.import_module(f"jaxsel.{name}.model")
    if str(name) not in (classes := list_kinds(Model)):  # type: ignore[type-abstract]
        raise UnknownNameError(f"unknown model {name!r}. {suggest_name(str(name), {*MODELS, *classes})}", "model")
    return classes[str(name)]


def _get_sample_tables(config: ConfigTable) -> dict[str, ConfigTable]:
    """Return the table of each named sample."""
    given = config.get("samples", {})
    if not isinstance(given, Mapping) or not all(isinstance(table, Mapping | Part) for table in given.values()):
        raise InputError("must hold a table for each sample, such as [samples.NAME].", "samples")
    for name in given:
        if not re.fullmatch(r"[\w-]+", name):
            raise InputError(f"{name!r} cannot name a sample. Use letters, digits, _ and -.", "samples")
    tables = {name: vars(table) if isinstance(table, Part) else table for name, table in given.items()}
    return {name: {key: value for key, value in table.items() if value is not None} for name, table in tables.items()}


def _get_model_tables(config: ConfigTable) -> ConfigTable:
    """Return the keys of `config` that are fields of the model."""

    def drop_settings(table: ConfigTable, *other_keys: str) -> ConfigTable:
        return {key: value for key, value in table.items() if key not in (*PER_SAMPLE_TABLES, *other_keys)}

    samples = {name: drop_settings(table) for name, table in _get_sample_tables(config).items()}
    return drop_settings(config, "model", "seed", *SETTINGS) | ({"samples": samples} if samples else {})


def _keep_given_keys(resolved: object, given: object) -> object:
    """Return the nested table `resolved` with only the keys that `given` has."""
    if not (isinstance(resolved, Mapping) and isinstance(given, Mapping)):
        return resolved
    return {key: _keep_given_keys(value, given[key]) for key, value in resolved.items() if key in given}


def _check_change_has_effect(config: ConfigTable, change: ConfigTable) -> None:
    """Raise InputError if `change` sets a shared key that every sample overrides."""
    if "samples" in change or not (samples := _get_sample_tables(config)):
        return
    for key, value in change.items():
        tables = [sample.get(key) for sample in samples.values()]
        if key in (*PER_SAMPLE_TABLES, "relation") and isinstance(value, Mapping):
            overridden = [
                f"{key}.{name}"
                for name in value
                if all(isinstance(table, Mapping) and name in table for table in tables)
            ]
        else:
            overridden = [key] if all(table is not None for table in tables) else []
        for name in overridden:
            raise InputError(f"every sample has its own, so change samples.{min(samples)}.{name} instead.", name)


def _iter_sweep_axes(table: Mapping[str, object], path: str = "") -> Iterator[tuple[str, list[object]]]:
    """Yield the dotted name and the values of each swept key."""
    for key, value in table.items():
        name = join_keys(path, key)
        if isinstance(value, Mapping):
            yield from _iter_sweep_axes(value, name)
        elif isinstance(value, str) or not isinstance(value, Collection) or not len(value):
            raise InputError(f"must be a list of one or more values, not {value!r}.", f"batch.sweep.{name}")
        elif name.startswith(("batch.sweep", "study")) or name in ("model", "batch"):
            raise InputError("cannot be swept.", f"batch.sweep.{name}")
        else:
            yield name, serialise_config(list(value))
