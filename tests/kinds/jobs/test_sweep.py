import io

import pytest

from ebbtide.cli._sweep import check, fill
from ebbtide.cli._sweep_file import read
from ebbtide.model.errors import BadInput

ROWS = [{"mach": "0.80", "name": "é; x"}, {"mach": "1e3", "name": "a,b"}]
COLUMNS = {"mach", "name"}


def rows_of(data):
    file = io.BytesIO(data if isinstance(data, bytes) else data.encode())
    file.name = "sweep"
    return list(read(file, {"mach", "name"}).rows())


@pytest.mark.parametrize(
    "data",
    [
        'mach,name\n0.80,é; x\n1e3,"a,b"',
        '\ufeffsep=;\r\nmach;name;\r\n0.80;"é; x";\r\n;;\r\n1e3;a,b;\r\n',
        "My sweep, first try\n\nmach\tname\r0.80\té; x\r1e3\ta,b\r".encode("utf-16"),
        '{"mach": 0.80, "name": "é; x"}\n\n{"mach": 1e3, "name": "a,b"}\n',
        '// two files\n{"mach": 0.80, "name": "é; x"}\n\ufeff{"mach": 1e3, "name": "a,b"}\n',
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
        ("mach,name\n1,2\n0,8,x\n", "line 3 has 3 values, where 2 are expected"),
        ('mach,name\n1,"open\n2,x\n', "line 2 has a quote out of place"),
        ("mach,mach\n1,2", "two columns are named 'mach'"),
        ('{"mach": 1}\n{"mach": }', "line 2 is not JSON"),
        ('{"mach": 1}\n7', "line 2 must be an object"),
        ('{"mach": 1}\n\n{"name": 2}', "line 1 has no 'name'"),
        ("[" * 100_000, "nested too deeply"),
        (b"mach\n\x81", "not UTF-8"),
        ('[{"mach": 1}, {"mach": 2}', "line 1 is not JSON"),
        ("mach," * 16_385, "more than 16384 columns"),
        ("mach\n" + "," * 2**21, "line 2 is longer than 1,048,576"),
        ('{"mach": [' + "1," * 2**20 + "1]}", "the row is longer than 1,048,576"),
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
        check(command, [], COLUMNS)


def test_a_shell_may_have_parameters_as_its_arguments():
    command = ["sh", "-c", "awk '{print}' \"$1\" ${name}", "sh", "{name}", "{{mach}}", '{"a": 1}']
    check(command, [], COLUMNS)
    filled = [fill(word, {"name": "{mach}", "mach": "1"}) for word in command]
    assert filled == [*command[:4], "{mach}", "{mach}", '{"a": 1}']
