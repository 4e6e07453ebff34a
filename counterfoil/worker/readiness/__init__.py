"""Finds out, before anything is scored, what can run here. Each check does the thing that it vouches for."""

from counterfoil.worker.readiness.survey import Findings, check_readiness

__all__ = ["Findings", "check_readiness"]
