"""A pool's keys on Slurm."""

import re
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from ebbtide.backends.remote.scheduler import RemoteSettings
from ebbtide.model.plugins import Extra
from ebbtide.model.settings import Directory, Frozen, FrozenDict, Settings, Text, Texts
from ebbtide.model.units import Name, Period

_RESERVED = (
    *("array", "chdir", "clusters", "error", "export", "export-file", "get-user-env", "help"),
    *("job-name", "open-mode", "output", "parsable", "quiet", "requeue", "test-only", "uid"),
    *("usage", "version", "wait", "wrap"),
)
"""With any of these options, a job would be lost from view, or would not run its launcher."""
_KEYS = {"partition": "partition", "account": "account", "qos": "qos", "time": "time_limit"}


def _options(options: tuple[str, ...]) -> tuple[str, ...]:
    for option in options:
        if not (match := re.fullmatch(r"--([a-z][a-z0-9-]*)(=.*)?", option)):
            raise ValueError("has an item that is not a long option; write each as --NAME=VALUE")
        if key := _KEYS.get(match[1]):
            raise ValueError(f"cannot have --{match[1]}; use the key '{key}'")
        # sbatch also takes the beginning of an option's name.
        if any(name.startswith(match[1]) for name in _RESERVED):
            raise ValueError(f"cannot have --{match[1]}, which Ebbtide needs to control; remove it")
    return options


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w.,:@+-]+", text):
        raise ValueError("is not a name that Slurm knows; write it without spaces")
    return text


_Word = Annotated[Text, AfterValidator(_word)]


class SlurmJob(Settings):
    partition: _Word | None = None
    """The partition, or several with commas between them. By default the cluster's."""
    account: _Word | None = None
    """The account to charge. By default the user's."""
    qos: _Word | None = None
    """The quality of service. By default the account's."""
    time_limit: Annotated[Period, Field(ge=60)] | None = None
    """How long one job may run. By default the partition's limit. Workers are replaced in time."""
    options: Annotated[Texts, AfterValidator(_options)] = ()
    """More options for sbatch, each as --NAME=VALUE."""
    gres: Frozen[Name, _Word] = FrozenDict()
    """Slurm's names for a profile's resources, where they differ, as in {gpu: "gpu:a100"}."""
    python: Directory | None = None
    """The nodes' Python, which must have Ebbtide. By default the controller's."""
    logs: Directory | None = None
    """A directory that the nodes can write to. By default slurm-logs, beside the file."""
    poll_interval: Annotated[Period, Field(ge=1)] = 10.0
    """The time between two calls of squeue while nothing changes. The shortest of all counts."""


class SlurmSettings(RemoteSettings):
    needs = Extra("cryptography", "slurm")
    implementation = "ebbtide.backends.slurm.scheduler:SlurmBackend"
    portable: ClassVar[frozenset[str]] = frozenset({"slurm"})

    slurm: SlurmJob = SlurmJob()
    """How the pool's batch jobs are submitted."""

    def of_workers(self) -> object:
        return self.slurm.model_dump(mode="json", exclude_defaults=True, exclude={"poll_interval"})

    def survey_interval(self) -> float:
        return self.slurm.poll_interval
