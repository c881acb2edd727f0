"""Survival mathematics: time grids, likelihoods, curves and Cox regression."""
