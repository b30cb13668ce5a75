"""Combines a model, its data and the inference."""

from jaxsel.analysis.api import Analysis, load

__all__ = ["Analysis", "load"]
