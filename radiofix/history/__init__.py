"""The past, in Delta Lake tables: recording it, keeping it in order, and asking it."""
