"""Find a short formula in a table of measurements."""
