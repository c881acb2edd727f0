"""Raw slides and scans to features."""
