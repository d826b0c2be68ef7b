import pandas as pd
import pytest

from somebus_sim import InputError
from somebus_sim.support.outputs import write_table
from somebus_sim.support.tables.table import open_table

SPELLINGS = {
    "clean": "size,kind,time\n0.5,a b,1200.25\n2,c,-3\n",
    "semicolons": "size;kind;time;;\r\n0,5;a b;1200,25;;\r\n2;c;-3;;\r\n;;;;\r\n",
    "tabs and a mark": "\ufeffsize\tkind\ttime\n0.5\ta b\t1200.25\n2\tc\t-3",
    "title": "Runs of May, by size\n\nsize,kind,time\n\n0.5,a b,1200.25\n2,c,-3\n",
    "padded title": "Runs;;\nsize;kind;time\n0,5;a b;1.200,25\n2;c;\u22123\n",
    "excel's hint": "sep=;\nsize;kind;time\n50%;a b;1 200,25\n2;c;-3\n",
    "quotes and spaces": '" Size ", "KIND", Time\n 0.5, a b ,"1,200.25"\n2,c,-3e0\n',
    "row labels": ",size,kind,time\n0,0.5,a b,1200.25\n1,2,c,-3\n",
    "empty column": ",size,,kind,time\n,0.5,,a b,1200.25\n,2,,c,-3\n",
    "two files joined": "size,kind,time\n0.5,a b,1200.25\nsize,kind,time\n2,c,-3\n",
    "code fence": "```csv\nsize,kind,time\n0.5,a b,1200.25\n2,c,-3\n```\n",
    "aligned": 'size  kind   time\n0.5   "a b"  1200.25\n2     c      -3\n',
}


@pytest.fixture
def read(tmp_path):
    def read(content, encoding=None):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = open_table(path, encoding)
        size, kind, time = map(table.find, ["size", "kind", "time"])
        return list(table.numbers(size)), list(table.texts(kind)), list(table.numbers(time))

    return read


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_reads_alike(read, name):
    assert read(SPELLINGS[name]) == ([0.5, 2], ["a b", "c"], [1200.25, -3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("size,kind,time\n", "no rows"),
        ("1,2,3\n4,5,6\n", "line 1: expected a name"),
        ("size,kind,time\n1,a,2\n\n1,a,\n1,a,2\n1,a,2\n", "line 4, column 'time': .* missing"),
        ("size,kind,time\n1,a,inf\n", "line 2, column 'time': 'inf' is not a finite"),
        ("size,kind,time\n1,a,2\n1_0,a,2\n", "line 3, column 'size': '1_0'"),
        ("size,kind,time\n1,a,2\n0,5,a,2\n1,a,2\n1,a,2\n", "line 3: .* separator too many"),
        ("size;kind;time\n1;a;1,200\n", "decimal comma or a thousands separator"),
        ("size;kind;time\n1;a;1,5\n1;a;1.5\n", "line 3, column 'time': '1.5'"),
        ("size,size,time\n1,2,3\n", "2 columns named 'size'"),
        ("size,kind,time\n1,é,2\n".encode("cp1252"), "`encoding=`"),
    ],
)
def test_a_fault_is_named_with_its_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_another_encoding_can_be_named(read):
    assert read("size,kind,time\n1,é,2\n".encode("utf-16"), "utf-16") == ([1], ["é"], [2])


def test_a_table_that_we_wrote_reads_back_equal(tmp_path):
    texts = ["=SUM(A1)", "-O2", "+x", "@all", "'=kept", "''-y", "'plain", "-3", "it's"]
    write_table(pd.DataFrame({"=flag": texts, "time": range(len(texts))}), tmp_path / "t.csv")
    assert "\n=" not in "\n" + (tmp_path / "t.csv").read_text()
    assert list(open_table(tmp_path / "t.csv").texts("=flag")) == texts
