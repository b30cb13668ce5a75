"""The results of fits, samplers, batches and studies, their comparison, and their tables."""

from jaxsel.results.base import Result
from jaxsel.results.batches import Batch, Study
from jaxsel.results.comparison import compare
from jaxsel.results.estimates import Estimate, Fit, Posterior
from jaxsel.results.ranking import Comparison
from jaxsel.results.reading import read

__all__ = ["Batch", "Comparison", "Estimate", "Fit", "Posterior", "Result", "Study", "compare", "read"]
