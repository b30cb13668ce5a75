"""Posterior sampling by NUTS. This module holds the settings, and `sampler` runs the chains."""

import dataclasses
from typing import NamedTuple, Self

from jaxsel.errors import InputError
from jaxsel.parts.base import Part, setting

MAX_STORED_DRAWS = 10_000_000  # of all chains together; each takes 8 bytes per parameter
DRAW_UNIT = "draws per chain"
CPU_CHAIN_COUNT = 4
GPU_CHAIN_COUNTS = (512, 256, 128, 64)  # the default is the first for which the given lengths can be stored
MIN_SHORT_CHAIN_COUNT = 64
SUPERCHAIN_COUNT = 16  # of short chains. Chain k belongs to superchain k mod 16


class _Lengths(NamedTuple):
    warmup: int
    draws: int
    max_draws: int
    max_tree_depth: int


LONG_CHAIN_DEFAULTS = _Lengths(warmup=200, draws=2000, max_draws=20_000, max_tree_depth=10)
# Vectorised chains all wait for the longest trajectory, so nearly every draw costs the maximum depth.
SHORT_CHAIN_DEFAULTS = _Lengths(warmup=50, draws=50, max_draws=2000, max_tree_depth=5)


class SamplerSettings(Part):
    """The `sampler` table: the settings of NUTS, and its convergence criteria.

    Raises:
        InputError: A key is outside its limits, `draws` exceeds `max_draws`, or the chains would store too many draws.
    """

    chains: int = setting(
        None,
        description="The number of chains. The default is 4 on a CPU and 512 on a GPU. From 64 up they are short "
        "chains, which have defaults of their own and are checked by nested R-hat.",
        ge=1,
        le=1024,
    )
    warmup: int = setting(
        None,
        description="The length of the first warm-up. Any later rounds are in proportion to it. The default is 200, "
        "or 50 for short chains.",
        unit=DRAW_UNIT,
        ge=20,
        le=100_000,
    )
    flow_rounds: int = setting(
        7,
        description="The number of further warm-up rounds that fit a normalising flow to a curved posterior, or 0.",
        ge=0,
        le=100,
    )
    draws: int = setting(
        None,
        description="The number of draws before the first convergence check. The default is 2,000, or 50 for short "
        "chains, and at most `max_draws`.",
        unit=DRAW_UNIT,
        ge=10,
        le=MAX_STORED_DRAWS,
    )
    max_draws: int = setting(
        None,
        description="Sampling continues until `max_r_hat` and `min_ess` are met, or up to this length. The default is "
        "20,000, or 2,000 for short chains, and at least `draws`.",
        unit=DRAW_UNIT,
        ge=10,
        le=MAX_STORED_DRAWS,
    )
    max_r_hat: float = setting(
        1.01, description="The largest rank-normalised R-hat, split or nested, that counts as converged.", gt=1, lt=100
    )
    min_ess: float = setting(
        400.0,
        description="The smallest bulk and tail effective sample size that counts as converged.",
        unit="draws of all chains",
        ge=0,
        le=MAX_STORED_DRAWS,
    )
    target_accept: float = setting(
        0.9,
        description="The mean acceptance probability to which the step size is adapted. Divergences raise it.",
        gt=0,
        lt=1,
    )
    max_tree_depth: int = setting(
        None,
        description="A draw takes fewer than 2 to this power leapfrog steps. The default is 10, or 5 for short chains. "
        "Warm-up uses a depth of at most 6.",
        ge=1,
        le=20,
    )
    vectorise: bool | None = setting(
        None, description="Whether all chains run as one vectorised program. By default they do, except on a CPU."
    )

    def __check_init__(self) -> None:
        if self.draws and self.max_draws and self.draws > self.max_draws:
            raise InputError(f"{self.draws:,} exceeds max_draws = {self.max_draws:,}. Change one of them.", "draws")
        chain_count = self.chains or CPU_CHAIN_COUNT
        lengths = self._resolve_lengths(chain_count)
        for key, draw_count in (("max_draws", lengths.max_draws), ("warmup", lengths.warmup)):
            if (total := chain_count * draw_count) > MAX_STORED_DRAWS:
                raise InputError(f"chains × {key} = {total:,} exceeds the maximum of {MAX_STORED_DRAWS:,}.", key)

    def apply_defaults(self, on_gpu: bool) -> Self:
        """Return the settings with every omitted key set to its default for the device."""
        longest = max(self.warmup or 0, self.draws or 0, self.max_draws or 0)
        gpu_chain_counts = (count for count in GPU_CHAIN_COUNTS if on_gpu and count * longest <= MAX_STORED_DRAWS)
        chain_count = self.chains or next(gpu_chain_counts, CPU_CHAIN_COUNT)
        vectorise = on_gpu if self.vectorise is None else self.vectorise
        lengths = self._resolve_lengths(chain_count)
        return dataclasses.replace(self, chains=chain_count, vectorise=vectorise, **lengths._asdict())

    def _resolve_lengths(self, chain_count: int) -> _Lengths:
        defaults = SHORT_CHAIN_DEFAULTS if chain_count >= MIN_SHORT_CHAIN_COUNT else LONG_CHAIN_DEFAULTS
        max_draws = self.max_draws or max(defaults.max_draws, self.draws or 0)
        return _Lengths(
            warmup=self.warmup or defaults.warmup,
            draws=self.draws or min(defaults.draws, max_draws),
            max_draws=max_draws,
            max_tree_depth=self.max_tree_depth or defaults.max_tree_depth,
        )
