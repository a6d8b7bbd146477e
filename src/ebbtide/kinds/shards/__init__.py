"""The `shards` kind: tenants' vreplicas are the demand, and once placed they are the holds."""
