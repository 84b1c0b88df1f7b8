"""Detectors: training them, their gradients and their bounds."""
