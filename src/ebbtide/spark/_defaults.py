"""Giving settings to Spark programs that know nothing of them."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

_VARIABLE = "SPARK_SUBMIT_OPTS"


@contextlib.contextmanager
def spark_defaults(settings: Mapping[str, str]) -> Iterator[None]:
    """Makes the settings system properties of this process's JVM, and of those that start later.

    They go through a private file, since other users can read a command line.
    """
    with tempfile.NamedTemporaryFile("w", prefix="ebbtide-spark-") as file:
        file.writelines(f"-D{key}={value}\n" for key, value in settings.items())
        file.flush()
        option = f' "@{file.name}"'
        os.environ[_VARIABLE] = os.environ.get(_VARIABLE, "") + option
        if system := _system():
            for key, value in settings.items():
                system.setProperty(key, value)
        try:
            yield
        finally:
            os.environ[_VARIABLE] = os.environ.get(_VARIABLE, "").replace(option, "")
            with contextlib.suppress(Exception):  # At exit, the JVM may have gone already.
                _clear(settings)


def _system() -> Any:
    """`java.lang.System`, if PySpark has started its JVM. That JVM outlives a session."""
    jvm = (pyspark := sys.modules.get("pyspark")) and pyspark.SparkContext._jvm
    return jvm and jvm.java.lang.System


def _clear(settings: Mapping[str, str]) -> None:
    """Leaves the properties alone if a later cluster has put its own in their place."""
    system = _system()
    if system and all(system.getProperty(key) == value for key, value in settings.items()):
        for key in settings:
            system.clearProperty(key)
