"""Formulas as values. They know nothing of evolution."""
