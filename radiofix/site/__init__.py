"""The site file and the files that it names: floors, plans, zones, the device register and APs."""
