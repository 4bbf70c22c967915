"""The ways to choose what the solver runs next."""
