"""A case as a template over a dataset: each row is a sample, and makes a case of its own."""

from counterfoil.formats.datasets.rows import MAX_SAMPLES
from counterfoil.formats.datasets.samples import Sample, read_samples, samples_from_rows
from counterfoil.formats.datasets.templates import Template

__all__ = ["MAX_SAMPLES", "Sample", "Template", "read_samples", "samples_from_rows"]
