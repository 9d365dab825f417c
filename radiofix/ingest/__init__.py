"""`radiofix ingest`: other sources, turned into scans keyed by device.

HTTP, MQTT ─► formats ─► intake ─┬─────────────────────────────────────► scans topic
                                 └─► reports topic ─► relay (merging) ─► scans topic
                             an unkeyed scans topic ─► relay (re-keying) ─► scans topic
"""
