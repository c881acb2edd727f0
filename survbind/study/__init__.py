"""Whole studies: configs, training runs, saved models and their results."""
