"""The data: scans as arrays, ids, windows, and the messages on the wire."""
