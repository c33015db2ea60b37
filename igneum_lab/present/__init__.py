"""Figures, widgets and command lines."""
