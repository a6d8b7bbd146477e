"""From a file to checked pools. Loading contacts nothing, and raises only `ConfigError`."""

from ebbtide.config.importing import import_files
from ebbtide.config.loading import Config, load, parse, read, recall, store_in
from ebbtide.config.problems import ConfigError, Problem

__all__ = [
    "Config",
    "ConfigError",
    "Problem",
    "import_files",
    "load",
    "parse",
    "read",
    "recall",
    "store_in",
]
