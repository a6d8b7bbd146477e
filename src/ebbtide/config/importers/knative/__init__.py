"""Knative's objects: the Services of Serving, and the scheduler's ConfigMaps of Eventing."""
