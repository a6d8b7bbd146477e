"""What YARN is asked to run: the ApplicationMaster, and a worker's container.

Each command carries its own program, so nothing has to be installed on the nodes or put in HDFS.
A node runs a command as `bash -c "COMMAND"`, without escaping it. So a command can have no double
quote, and its variables are expanded even inside single quotes.
"""

import base64
import io
import tarfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from ebbtide.backends.yarn.settings import Yarn

LOG_FILE = "output"
_LOG = f"'<LOG_DIR>/{LOG_FILE}'"
_MASTER_MEBIBYTES = 1024
# By default a node also limits virtual memory, of which Java would reserve several gigabytes.
_JAVA = (
    "'$JAVA_HOME/bin/java' -XX:+UseSerialGC -Xmx384m -Xss512k "
    "-XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=64m"
)
_HERE = Path(__file__).parent
_LAYOUTS = {
    "$HADOOP_COMMON_HOME": "share/hadoop/common",
    "$HADOOP_HDFS_HOME": "share/hadoop/hdfs",
    "$HADOOP_YARN_HOME": "share/hadoop/yarn",
}
"""Apache's archive has its jars in these directories, and Bigtop's packages in the homes."""


def application(settings: Yarn, id: str, installation: str, secrets: Mapping[str, bytes]) -> bytes:
    """The secrets go in the credentials, which no page, reply or log of YARN's shows."""
    encoded = {f"ebbtide.{name}": base64.b64encode(each).decode() for name, each in secrets.items()}
    document = _element(
        "application-submission-context",
        {
            "application-id": id,
            "application-name": f"ebbtide-{installation}",
            "application-type": "EBBTIDE",
            "queue": settings.queue,
            "resource": {"memory": _MASTER_MEBIBYTES, "vCores": 1},
            "keep-containers-across-application-attempts": "true",
            # An application that runs out of attempts loses all its containers. YARN counts only
            # the failures within this many milliseconds, so it never does.
            "max-app-attempts": 2,
            "attempt-failures-validity-interval": 1,
            "am-container-spec": {
                "commands": {"command": _master_command()},
                "environment": _entries({"CLASSPATH": _classpath(settings)}),
                "credentials": {"secrets": _entries(encoded)},
            },
        },
    )
    # Hadoop's releases differ in how they read maps from JSON, but agree on XML.
    return bytes(tostring(document))


def worker_command(name: str, python: str | None) -> str:
    """The name is only there for people who look at YARN's logs."""
    # An interpreter inside an archive cannot run the program that fetches the archive.
    interpreter = python if python and python.startswith("/") else "python3"
    bootstrap = f"'{interpreter}' -I .ebbtide/bootstrap.py {_LOG} '{name}'"
    return f"{_unpacking('bootstrap.py')} && exec {bootstrap}"


def _master_command() -> str:
    # Java 8 has its compiler in tools.jar. Later runtimes have it built in, even without javac.
    path = "'$CLASSPATH:$JAVA_HOME/lib/tools.jar'"
    javac = f"{_JAVA} -XX:TieredStopAtLevel=1 -cp {path} com.sun.tools.javac.Main"
    return (
        f"{_unpacking('master/*.java')} && {javac} -proc:none -nowarn .ebbtide/*.java "
        f"&& exec {_JAVA} -cp '.ebbtide:$CLASSPATH' Master"
    )


@cache
def _unpacking(pattern: str) -> str:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path in sorted(_HERE.glob(pattern)):
            archive.add(path, f".ebbtide/{path.name}")
    text = base64.b64encode(packed.getvalue()).decode()
    return f"exec >>{_LOG} 2>&1; echo {text} | base64 -d | tar -xzmo"


def _classpath(settings: Yarn) -> str:
    usual = (
        f"{directory}/{jars}"
        for home, share in _LAYOUTS.items()
        for directory in (f"{home}/{share}", home)
        for jars in ("*", "lib/*")
    )
    return ":".join(["$HADOOP_CONF_DIR", *(settings.classpath or usual)])


def _entries(values: Mapping[str, str]) -> dict[str, object]:
    return {"entry": [{"key": key, "value": value} for key, value in values.items()]}


def _element(tag: str, content: Mapping[str, object]) -> Element:
    element = Element(tag)
    for key, value in content.items():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict):
                element.append(_element(key, each))
            else:
                SubElement(element, key).text = str(each)
    return element
