"""MRANet: regions, reports and survival from a chest X-ray."""
