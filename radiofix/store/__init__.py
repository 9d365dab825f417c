"""Redis: every key and script, lookups, published models and the table of live workers."""
