"""How a component's hidden state, off or on, shows in its readings."""

from fasteeinfer.measurement.base import Measurement
from fasteeinfer.measurement.table import build_measurement

__all__ = ["Measurement", "build_measurement"]
