"""A Kubernetes client: configuration, requests, and one shared cache of watched objects.

The usual libraries do not fit. `kubernetes` 37.0 and `kubernetes_asyncio` 37.3 leave an inline
private key in a temporary file, and log a failed plugin's output with any secrets in it.
`lightkube` 1.0 refuses a list in KUBECONFIG, and v1 exec plugins.
"""
