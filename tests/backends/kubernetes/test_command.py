import os
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.backends.kubernetes.command import container_command, in_place, literal

PLAIN = [
    "show a 'b; c' \"d && e\" f\\;g",
    "cd / && show",
    "export A=1; show",
    "echo first\nshow\n",
    "A=1 B='x y' show",
    "A=1 \\\n  B=2 \\\n  show \\\n  --flag",
    "cd / && \\\n  A=1 show",
    "A=${UNSET:-x y} show",
    "show ${UNSET:-a;b} 2>&1",
    'show $(echo 4; echo 5) "$(echo 6)"',
    "cd / && exec show",
    "if true; then A=1; fi; show",
]
INTRICATE = [
    "show | cat",
    "false || show",
    "show & wait",
    "for x in 1 2; do show $x; done",
    "show; exit 3",
    "show; A=1",
    "show # a; b",
    'show "$(echo "a; b")"',
    'show "`echo "a; b"`"',
    'show "${UNSET:-"a; b"}"',
    "cat <<END\na\nEND",
    "f() { show; }; f",
    "trap 'echo cleaned' EXIT; show",
]


@pytest.fixture
def run(tmp_path):
    """Gives the exit code and output, and whether `show` ran as the first process."""
    program = tmp_path / "show"
    program.write_text(f'#!/bin/sh\necho $$ > {tmp_path}/pid\nprintf "[%s]" "$A" "$B" "$@"\n')
    program.chmod(0o755)

    def run(line):
        (tmp_path / "pid").write_text("0")
        environment = {"PATH": f"{tmp_path}:{os.defpath}"}
        shell = subprocess.Popen(["/bin/sh", "-c", line], env=environment, stdout=subprocess.PIPE)
        output, _ = shell.communicate()
        return (shell.returncode, output), int((tmp_path / "pid").read_text()) == shell.pid

    return run


@pytest.mark.parametrize("line", PLAIN + INTRICATE)
def test_a_line_does_the_same_as_before(run, line):
    before, _ = run(line)
    assert before[1]
    assert run(in_place(line))[0] == before


@pytest.mark.parametrize("line", PLAIN)
def test_the_last_program_of_a_plain_line_is_the_main_process(run, line):
    # With a further command, no shell can have done it by itself.
    assert run(f"{in_place(line)}\nexit 1")[1]


@given(st.text("$()A x", max_size=12))
def test_the_kubelets_expansion_gives_the_text_back(text):
    expanded = re.sub(r"\$\$|\$\(A\)", lambda m: "$" if m[0] == "$$" else "value", literal(text))
    assert expanded == text


def test_a_list_needs_no_shell():
    assert container_command(["work", "$(A)"]) == ["work", "$$(A)"]
