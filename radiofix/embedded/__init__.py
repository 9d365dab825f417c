"""Servers that need no installing, and the demo that runs on them."""
