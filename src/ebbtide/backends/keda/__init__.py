"""The `keda` backend: Ebbtide decides and drains, and KEDA sets the count."""
