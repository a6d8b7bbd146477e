"""KEDA's external scaler contract, for both its server and its client.

`messages` needs nothing. `wire` needs the extra, so import it on first use.
"""

from ebbtide.model.plugins import Extra

GRPC = Extra("ebbtide.externalscaler.wire", "keda")
