"""Physical units: a search over dimensionless groups, written back in the columns."""
