"""Keeping a model true to its site: AP health names what has changed, and adapting mends the survey."""
