"""Checks on derivatives.

Read them in this order: trace, jacobian, slopes, probe, compare, replay, diagnose, check.
"""

from minigrad.checks.anomaly import detect_anomaly
from minigrad.checks.check import gradcheck
from minigrad.checks.report import GradcheckError

__all__ = ["GradcheckError", "detect_anomaly", "gradcheck"]
