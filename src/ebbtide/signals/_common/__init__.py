"""The settings, clients and probes that several rules share."""
