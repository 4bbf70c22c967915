"""The experiments, theory and figures of the two papers."""
