"""The `service` kind: HTTP workers behind a proxy, whose requests are the demand and the holds."""
