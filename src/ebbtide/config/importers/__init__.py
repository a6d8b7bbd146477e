"""Other tools' files.

A SkyPilot file stands alone, so every command takes one. Kubernetes objects refer to each other:
`manifests` reads them together, and only on import.
"""
