"""KEDA's external scaler contract, for both its server and its client.

The modules of this package need the extra, so import them on first use.
"""

from ebbtide.model.plugins import Extra

GRPC = Extra("ebbtide.externalscaler.wire", "keda")
