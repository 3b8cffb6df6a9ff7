"""Carrying out a plan: environments, workers, verdicts and the cache of finished cells."""
