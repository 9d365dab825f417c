"""The Faust agent and its worker."""
