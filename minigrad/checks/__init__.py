"""Checks on derivatives.

Read them in this order: function, jacobian, differences, probe, compare, diagnose, report, check.
Then `recorded` and `replay` for minigrad's own code, and `external` and `libraries` for other code.
"""

from minigrad.checks.anomaly import detect_anomaly
from minigrad.checks.check import gradcheck
from minigrad.checks.report import GradcheckError

__all__ = ["GradcheckError", "detect_anomaly", "gradcheck"]
