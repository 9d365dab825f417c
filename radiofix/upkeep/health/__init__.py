"""AP health: live scans against the survey."""
