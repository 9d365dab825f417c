"""What HTTP and MQTT clients may send. To add a format, write its file and name it here."""

from radiofix.ingest.formats import espresense, find3, native

FORMATS = (
    native.SCANS,
    native.REPORTS,
    find3.DATA,
    find3.PASSIVE,
    espresense.DEVICES,
)
