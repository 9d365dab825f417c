"""Kafka: connecting, topics, sending, rejects, and reading with no group."""
