"""Chest X-ray studies: images, regions, reports and outcomes."""
