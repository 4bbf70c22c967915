"""The search: settings, islands, the front and the finish."""
