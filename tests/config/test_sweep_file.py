"""Rows that a spreadsheet adds around a sweep must not become jobs."""

import io

import pytest

from ebbtide.cli._sweep_file import read
from ebbtide.model.errors import BadInput

HEADER, BODY = "case,mach,alt\n", "climb,0.45,1200\ncruise,0.82,11000\n"


def rows_of(text):
    file = io.BytesIO(text.encode())
    file.name = "sweep"
    return read(file, {"case", "mach", "alt"})


@pytest.mark.parametrize("units", [",-,-", ",,m", "name,[-],[ft]", ",(1),km/h", "-,%,°C"])
def test_a_row_of_units_is_refused(units):
    with pytest.raises(BadInput, match=r"first row, .* looks like units; remove it"):
        rows_of(f"{HEADER}{units}\n{BODY}")


@pytest.mark.parametrize("totals", ["Total,1.27,12200", "Grand total:,,12200", 'Summe,"1,27",'])
def test_a_row_of_totals_is_refused(totals):
    with pytest.raises(BadInput, match=r"last row, .* looks like totals; remove it"):
        rows_of(f"{HEADER}{BODY}{totals}\n")


@pytest.mark.parametrize("row", ["base,auto,auto", "base,,", "free,inf,max", "a,-,5", "sum,0.5,3"])
def test_other_words_among_numbers_are_values(row):
    assert len(rows_of(f"{HEADER}{row}\n{BODY}{row}\n")) == 4


def test_a_value_that_is_nested_too_deeply_is_refused():
    with pytest.raises(BadInput, match="nested too deeply"):
        rows_of('{"mach": ' + "[" * 600 + "]" * 600 + "}")
