"""The keys that SkyPilot 0.14 knows, and why some have no meaning here."""

_MACHINES = "Ebbtide does not choose or set up machines"
_FILES = "nothing is copied or mounted, so put the files where the workers run"
_INTERNAL = "it is for SkyPilot itself"

TASK = ("name", "service", "resources", "workdir", "envs", "secrets", "setup", "run", "num_nodes")
TASK_IGNORED = {
    **dict.fromkeys(("file_mounts", "volumes", "volume_mounts"), _FILES),
    "managed_secrets": "list them under 'secrets', and set them in the environment",
    **dict.fromkeys(("pool", "job"), "it is for SkyPilot's jobs"),
    **dict.fromkeys(("config", "experimental", "event_callback", "api_server_access"), _INTERNAL),
    **dict.fromkeys(("inputs", "outputs", "file_mounts_mapping", "_metadata"), _INTERNAL),
}

SERVICE = (
    *("readiness_probe", "replicas", "replica_policy", "workers", "pool"),
    *("load_balancing_policy", "load_balancer", "tls", "ports"),
)
LOAD_BALANCER = ("stream_timeout_seconds",)
TLS = ("certfile", "keyfile")
PROBE = (
    *("path", "post_data", "headers", "initial_delay_seconds", "timeout_seconds"),
    *("endpoint_probe_interval_seconds", "consecutive_failure_threshold_timeout"),
)

POLICY = (
    *("min_replicas", "max_replicas", "num_overprovision", "target_qps_per_replica"),
    *("upscale_delay_seconds", "downscale_delay_seconds", "autoscaling_rules"),
)
POLICY_IGNORED = dict.fromkeys(
    ("base_ondemand_fallback_replicas", "dynamic_ondemand_fallback", "spot_placer"), _MACHINES
)

RESOURCES = ("cpus", "memory", "accelerators", "gpus", "ports", "image_id")
ALTERNATIVES = ("any_of", "ordered")
RESOURCES_IGNORED = {
    **dict.fromkeys(("infra", "cloud", "region", "zone", "instance_type", "use_spot"), _MACHINES),
    **dict.fromkeys(("disk_size", "disk_tier", "local_disk", "ephemeral_storage"), _MACHINES),
    **dict.fromkeys(("network_tier", "max_hourly_cost", "accelerator_args"), _MACHINES),
    **dict.fromkeys(("labels", "autostop", "hooks"), _MACHINES),
    "volumes": _FILES,
    **dict.fromkeys(("job_recovery", "priority", "priority_class"), _INTERNAL),
    **dict.fromkeys(("_docker_login_config", "_cluster_config_overrides"), _INTERNAL),
    **dict.fromkeys(("_is_image_managed", "_requires_fuse"), _INTERNAL),
    "_no_missing_accel_warnings": _INTERNAL,
}
