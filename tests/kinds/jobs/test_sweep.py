import io

import pytest

from ebbtide.cli._sweep import check, fill
from ebbtide.cli._sweep_file import read
from ebbtide.model.errors import BadInput

ROWS = [{"mach": "0.80", "name": "é; x"}, {"mach": "1e3", "name": "a,b"}]


def rows_of(data):
    file = io.BytesIO(data if isinstance(data, bytes) else data.encode())
    file.name = "sweep"
    return read(file, {"mach", "name"})


@pytest.mark.parametrize(
    "data",
    [
        'mach,name\n0.80,é; x\n1e3,"a,b"',
        '\ufeffsep=;\r\nmach;name;\r\n0.80;"é; x";\r\n;;\r\n1e3;a,b;\r\n',
        "My sweep, first try\n\nmach\tname\r0.80\té; x\r1e3\ta,b\r".encode("utf-16"),
        '{"mach": 0.80, "name": "é; x"}\n\n{"mach": 1e3, "name": "a,b"}\n',
        '[\n {"mach": 0.80, "name": "é; x"},\n {"mach": "1e3", "name": "a,b", "none": null}\n]',
    ],
)
def test_files_as_people_save_them_give_the_values_as_written(data):
    assert rows_of(data) == ROWS


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ("", "no rows"),
        ("{}", "no rows"),
        ("mach,name\n", "no rows"),
        ("mach,name\n1,2\n0,8,x\n", "line 3: it has 3 values, and the header has 2"),
        ('mach,name\n1,"open\n2,x\n', "line 3: unexpected end"),
        ("mach,mach\n1,2", "two columns are named 'mach'"),
        ('{"mach": 1}\n{"mach": }', "line 2 is not JSON"),
        ('{"mach": 1}\n7', "line 2 must be an object"),
        ("[" * 100_000, "nested too deeply"),
        ("mach\né".encode("latin-1"), "not UTF-8"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_file_is_named_with_its_line(data, error):
    with pytest.raises(BadInput, match=f"sweep: .*{error}"):
        rows_of(data)


@pytest.mark.parametrize(
    ("command", "error"),
    [
        (["sh", "-c", "solve {mach}"], "would become shell text"),
        (["nice", "/bin/bash", "-o", "pipefail", "-lc", "solve {mach}"], "would become shell"),
        (["bash", "--rcfile", "x", "-c", "solve {mach}"], "would become shell"),
        (["solve", "{mack}"], "no parameter 'mack'; did you mean 'mach'"),
        (["solve"], "uses no parameter"),
    ],
)
def test_a_command_that_would_go_wrong_is_refused(command, error):
    with pytest.raises(BadInput, match=error):
        check(command, [], ROWS)


def test_a_shell_may_have_parameters_as_its_arguments():
    command = ["sh", "-c", "awk '{print}' \"$1\" ${name}", "sh", "{name}", "{{mach}}", '{"a": 1}']
    check(command, [], ROWS)
    filled = [fill(word, {"name": "{mach}", "mach": "1"}) for word in command]
    assert filled == [*command[:4], "{mach}", "{mach}", '{"a": 1}']
