"""A synthetic health system in which each person's true risk is known."""

from pancrisk.simulate.system import Simulated, simulate

__all__ = ["Simulated", "simulate"]
