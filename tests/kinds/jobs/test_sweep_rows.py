"""Rows that people and spreadsheets add to a sweep never become jobs, and no job is dropped."""

import io

import pytest

from ebbtide.cli._sweep import parse_data_lines
from ebbtide.cli._sweep_file import read
from ebbtide.model.errors import BadInput

HEADER, CLIMB, CRUISE = "case,mach,alt\n", "climb,0.45,1200\n", "cruise,0.82,11000\n"
BODY = CLIMB + CRUISE


def sweep_of(data, data_lines=()):
    file = io.BytesIO(data if isinstance(data, bytes) else data.encode())
    file.name = "sweep"
    return read(file, {"case", "mach", "alt"}, data_lines)


def rows_of(data, data_lines=()):
    return list(sweep_of(data, data_lines).rows())


def cases_of(data, data_lines=()):
    return [row["case"] for row in rows_of(data, data_lines)]


SKIPPED = {
    "a title in brackets": (f"[Run 3]\n{HEADER}{BODY}", [1]),
    "a long preamble": ("# note\n" * 30 + HEADER + BODY, [1, 2]),
    "a repeated header": (HEADER + CLIMB + HEADER + CRUISE, [3]),
    "a header in capitals": (HEADER + CLIMB + HEADER.upper() + CRUISE, [3]),
    "joined with marks": (f'\ufeff{HEADER}{CLIMB}\ufeff"case","mach","alt"\n{CRUISE}\x1a', [3]),
    "joined with titles": (f"Run 1\n\n{HEADER}{CLIMB}\nRun 2\n\n{HEADER}{CRUISE}", [1, 6, 8]),
    "joined by Excel": (f"Run 1,,\n{HEADER}{CLIMB},,\nRun 2,,\n{HEADER}{CRUISE}", [1, 5, 6]),
    "sections": (f"{HEADER}[Run 1]\n{CLIMB}[Run 2],,\n{CRUISE}", [2, 4]),
    "comments": (f"{HEADER}#slow\n{CLIMB}// a, b, c, d\n# fast, high, far\n{CRUISE}", [2, 4, 5]),
    "joined by tail": (f"==> a.csv <==\n{HEADER}{CLIMB}\n==> b.csv <==\n{HEADER}{CRUISE}", [1, 5]),
    "Markdown": ("|" + f"{HEADER}---,---,---\n{BODY}".replace(",", "|").replace("\n", "|\n|"), [2]),
    "a fence and a rule": (f"```csv\n{HEADER}-----\n{BODY}```\n", [1, 3, 6]),
}


@pytest.mark.parametrize(("data", "lines"), SKIPPED.values(), ids=SKIPPED)
def test_what_cannot_be_a_job_is_skipped_and_the_user_is_told(data, lines):
    sweep = sweep_of(data)
    assert list(sweep.rows()) == rows_of(HEADER + BODY)
    (note,) = sweep.notes
    assert all(f"line {number} (" in note for number in lines)


@pytest.mark.parametrize(
    "units", [",-,-", ",,m", "name,[-],[ft]", ",(1),km/h", "-,%,°C", ",,meters", ",1/s,kg/m3"]
)
def test_a_row_of_units_is_refused(units):
    with pytest.raises(BadInput, match=r"line 2, .* looks like units .*; remove it"):
        rows_of(f"{HEADER}{units}\n{BODY}")


@pytest.mark.parametrize(
    "totals",
    [
        *("Total,1.27,12200", "Grand total:,,12200", 'Summe,"1,27",', "total,,12200"),
        *("Average,0.635,6100", "mean,0.64,6100", "Mittelwert,,6100", "Moyenne,0.6,6100"),
        *("Promedio,,6100", "Totaal,,12200", "Итого,,12200", "合計,,12200", "평균,,6100"),
        *("Max,0.82,11000", "Count,2,2", "all cases total,1.27,12200", ",1.27,12200"),
        *(
            "Kokku,1.27,12200",
            "all,1.27,12200",
            "Std. Dev.,0.26,6930",
            "Mean ± SD,0.6 ± 0.3,",
            "Σ,,1",
        ),
        *("Total,9,9", "Total (2 cases),,", "Total,=SUM(B2:B3),=SUM(C2:C3)", ",Total,12200"),
    ],
)
def test_a_row_of_totals_or_averages_is_refused(totals):
    with pytest.raises(BadInput, match=r"line 4, .* looks like .*; remove it, .* --data-line 4"):
        rows_of(f"{HEADER}{BODY}{totals}\n")


DOUBTFUL = {
    "a row that is commented out": (f"{HEADER}{CLIMB}# dive,0.9,300\n{CRUISE}", 3),
    "the same without a space": (f"{HEADER}{CLIMB}#dive,0.9,300\n{CRUISE}", 3),
    "or like a colour": ("case,alt\n100200,1\n#100300,2\n100400,3\n", 3),
    "a subtotal": (f"{HEADER}{BODY}sum,1.27,12200\n{CLIMB}", 4),
    "a total on top": (f"{HEADER}Total,1.27,12200\n{BODY}", 2),
    "a total in another language": (f"{HEADER}{BODY}{CLIMB}Kokku,1.72,13400\n", 5),
    "a total of one column": ("case\n80\n150\nTotal\n", 4),
    "a total where files were joined": (f"{HEADER}{BODY}Total,1,1\n{HEADER}{BODY}", 4),
    "units where files were joined": (f"{HEADER}{BODY}{HEADER},-,ft\n{BODY}", 5),
    "types": (f"{HEADER}text,float,number\n{BODY}", 2),
    "another sort of comment": (f"{HEADER}{BODY}% dive,0.9,300\n", 4),
    "units of words": ("case,mach\n[name],[class]\nclimb,low\ndive,high\n", 2),
    "a second line of the header": (f"{HEADER}Name,Mach number,Altitude\n{BODY}", 2),
    "a header in another order": (f"{HEADER}{BODY}case,alt,mach\n{BODY}", 4),
    "another header": (f"{HEADER}{BODY}case,speed,height\n{BODY}", 4),
    "the header of one column": ("case\nclimb\ncase\ncruise\n", 3),
    "a header on the last line's end": ("case\n1\n2case\n3\n", 3),
    "a note below": (f"{HEADER}{BODY}Exported by Jo,,\n", 4),
    "a word below a gap": (f"{HEADER}{BODY},,\nNotes,,\n", 5),
    "a title above a header": (f"{HEADER}{BODY}Winter,,\n{HEADER}{BODY}", 4),
    "a section of one column": ("case\nclimb\n[Run 2]\ncruise\n", 3),
    "a comment in one column": ("case\nclimb\n# later\ncruise\n", 3),
}


@pytest.mark.parametrize(("data", "line"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_doubtful_row_is_refused_until_it_is_called_data(data, line):
    with pytest.raises(BadInput, match=rf"sweep: line {line}, .* looks like .* --data-line {line}"):
        rows_of(data)
    assert data.splitlines()[line - 1].split(",")[0] in cases_of(data, {line})


def test_all_doubtful_rows_are_named_at_once():
    data = "case,alt\ntakeoff,80\n# climb,150\ncase,alt\ncruise,240\nAverage,160\n"
    with pytest.raises(BadInput, match=r"(?s)2 rows .*line 3, .* a comment.*line 6, .* averages"):
        rows_of(data)
    assert cases_of(data, parse_data_lines(["3,6"])) == ["takeoff", "# climb", "cruise", "Average"]
    assert len(rows_of(data, parse_data_lines(["all"]))) == 5


@pytest.mark.parametrize("row", ["base,auto,auto", "base,,", "free,inf,max", "a,-,5", "sum,0.5,3"])
def test_other_words_among_numbers_are_values(row):
    assert len(rows_of(f"{HEADER}{row}\n{BODY}{row}\n")) == 4


@pytest.mark.parametrize(
    "rows",
    [
        "#ff0000,1 #00ff00,2 #123,3",
        "red,1 #ff0000,2 blue,3",
        "#general,1 #random,2",
        "#N/A,1 b,2",
        "a,5 Total,9 b,7",
        "low,1 average,2 high,3",
        "Min,1 Nominal,2 Max,3",
        "cls,1 cls,2 mean,1 mean,2 max,1 max,2 sum,1 sum,2",
        "cls,0.1 first,0.1 mean,0.1 max,0.1",
        "a,1 b,2 mean,2",
        "a,10 b,20 c,30 d,60",
        "a,80 b,240 max_thrust,240 Total-2,7",
        "base, fast,-O3 small,-Os",
        "a,0.1 b,adaptive c,0.2 d,constant",
        "[64],1 [wide],2 [128],3",
        "//host/a,1 //host/b,2",
        "case,1 b,2",
        "a,1 b,8 c,3 max,8",
        "a,latest b,3.10 c,3.11",
        "a,1 b,2 C,3",
    ],
)
def test_real_rows_that_resemble_others_are_jobs(rows):
    sweep = sweep_of("case,alt\n" + rows.replace(" ", "\n"))
    assert [",".join(row.values()) for row in sweep.rows()] == rows.split()
    assert not sweep.notes


def test_a_row_that_is_too_short_is_not_taken_for_a_title():
    with pytest.raises(BadInput, match="line 3 has 1 value, where 3 are expected"):
        rows_of(f"{HEADER}{CLIMB}cruise\n{HEADER}{CLIMB}")


@pytest.mark.parametrize("name", ["é", "Zürich", "20 °C \u2013 5 µm", "Crème brûlée, 5 €", "Größe"])
def test_excels_plain_csv_is_read_as_windows_1252(name):
    sweep = sweep_of(f"case;alt\r\n{name};1\r\nb;2\r\n".encode("cp1252"))
    assert [row["case"] for row in sweep.rows()] == [name, "b"]
    assert "Windows-1252" in sweep.notes[0]


@pytest.mark.parametrize(
    "data",
    [
        "case Москва Казань".replace(" ", "\n").encode("cp1251"),
        "case\n東京\n大阪\n".encode("shift_jis"),
        "case\nZürich\n".encode() + "Genève\n".encode("cp1252"),
    ],
)
def test_text_that_windows_1252_would_garble_is_refused(data):
    with pytest.raises(BadInput, match="not UTF-8"):
        rows_of(data)


def test_a_value_that_is_nested_too_deeply_is_refused():
    with pytest.raises(BadInput, match="nested too deeply"):
        rows_of('{"mach": 1}\n{"mach": ' + "[" * 600 + "]" * 600 + "}")
