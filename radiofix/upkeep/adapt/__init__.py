"""Updating a model's survey from unlabelled scans, so that a model of any kind can be retrained on it."""
