"""Chest anatomy, and the language of chest reports."""
