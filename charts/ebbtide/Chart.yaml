apiVersion: v2
name: ebbtide
description: An event-driven autoscaler that never stops a worker that still holds work
type: application
version: 0.1.0
appVersion: "0.1.0"
# A StatefulSet's pods have the label with their ordinal from 1.28.
kubeVersion: ">=1.28.0-0"
