"""Where Spark and Java are, and the settings that keep unauthorised programs out of a pool."""

import base64
import os
import secrets
import shutil
from importlib.util import find_spec
from pathlib import Path

from ebbtide.model.address import LOOPBACK
from ebbtide.model.errors import EbbtideError

DAEMON_OPTIONS = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
"""The master and the workers do little, so their JVMs are set to start quickly and stay small."""
_WEB_FILTER = "org.apache.spark.ui.JWSFilter"


def check() -> None:
    """Fails at a process's start, and not when its JVM is first needed."""
    spark_home()
    java()


def spark_home() -> Path:
    if not ((spec := find_spec("pyspark")) and spec.origin):
        raise EbbtideError("PySpark is not installed; install Ebbtide with the 'spark' extra")
    return Path(spec.origin).parent


def java() -> str:
    home = os.environ.get("JAVA_HOME")
    if not (found := shutil.which("java", path=home and str(Path(home, "bin")))):
        raise EbbtideError("Spark needs Java 17 or later; install it, or set JAVA_HOME")
    return found


def authentication(secret: str) -> dict[str, str]:
    """The settings that the master, its workers and every program must have in common."""
    return {
        "spark.authenticate": "true",
        "spark.authenticate.secret": secret,
        "spark.network.crypto.enabled": "true",
        "spark.network.crypto.authEngineVersion": "2",
        "spark.network.crypto.saslFallback": "false",
    }


def daemon_settings(secret: str) -> dict[str, str]:
    """A daemon's web page cannot be turned off, so it is locked with a key that nobody keeps."""
    key = base64.urlsafe_b64encode(secrets.token_bytes(48)).decode()
    locked = {"spark.ui.filters": _WEB_FILTER, f"spark.{_WEB_FILTER}.param.secretKey": key}
    return authentication(secret) | locked | {"spark.decommission.enabled": "true"}


def daemon_variables() -> dict[str, str]:
    variables = {**os.environ, "SPARK_HOME": str(spark_home()), "SPARK_LOCAL_IP": LOOPBACK}
    variables.pop("CONTAINER_ID", None)  # With this, Spark behaves as if YARN had started it.
    return variables


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
