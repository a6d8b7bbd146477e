"""A pool's keys behind KEDA."""

from ebbtide.backends.kubernetes.settings import KubernetesSettings


class KedaSettings(KubernetesSettings):
    pass
