"""An evaluation as one HTML file that needs nothing beside it, and reads in print and in grey."""
