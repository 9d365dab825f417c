"""The site file: floors, plans, zones, device names and APs."""
