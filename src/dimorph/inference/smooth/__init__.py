"""The plain rivals of a searched formula, and the short formulas that come closest to them."""
