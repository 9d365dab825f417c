# Examples. Copy a rule, put in your own floor, zone and type as the site file spells them, and add the file
# to `rule_files`. Metrics name no device: the `action` gives the request that does.
groups:
  - name: radiofix-site
    rules:
      # A type's series is absent while the zone has none, so the zone's own supplies the zero.
      - alert: TooFewPumpsInWard
        expr: >-
          (max by (floor, zone) (radiofix_zone_type_devices{floor="1", zone="ward", type="pump"})
          or 0 * max by (floor, zone) (radiofix_zone_devices{floor="1", zone="ward"})) < 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.zone }} on floor {{ $labels.floor }} has {{ $value }} pumps."
          action: Fetch one. The map shows the nearest.

      # The counter also catches a visit that falls between two scrapes. Its first entry starts its series.
      - alert: WheelchairInCarPark
        expr: >-
          max by (floor, zone, type) (
            radiofix_zone_type_devices{zone="car park", type="wheelchair"}
            or increase(radiofix_zone_entries_total{zone="car park", type="wheelchair"}[5m]) > 0
            or radiofix_zone_entries_total{zone="car park", type="wheelchair"}
              unless last_over_time(radiofix_zone_entries_total[1h] offset 5m))
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.type }} has entered {{ $labels.zone }}.
          action: Ask /v1/stays?zone={{ $labels.zone | urlquery }}&type={{ $labels.type | urlquery }}, or read the events topic.

      - alert: DevicesSilentForADay
        expr: max by (type) (radiofix_registered_devices{status="missing"}) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} registered devices of type {{ $labels.type }} have not been heard for a day."
          action: Ask /v1/register?status=silent. The map shows where each was last seen.

      - alert: DevicesNeverHeard
        expr: max by (type) (radiofix_registered_devices{status="unheard"}) > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} registered devices of type {{ $labels.type }} have never been heard."
          action: Ask /v1/register?status=unheard, and check those ids and batteries.
