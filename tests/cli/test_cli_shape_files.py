import pytest

from cli_driver import products, refusal, run_json

PLAIN = "m,n,k\n2,3,1024\n5,6,7\n"

SAME_SHAPES = {
    "plain": PLAIN,
    "no final newline": PLAIN.rstrip(),
    "byte-order mark": "\ufeff" + PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "latin-1 in another column": "m,n,k,note\n2,3,1024,caf\xe9\n5,6,7,\n".encode("latin-1"),
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "quotes": '"m","n","k"\n"2","3","1024"\n"5", "6" ,"7"\n',
    "case and spaces": " M , N , K \n 2 ,3,\t1024\n5,6,7\n",
    "blank lines": "\n\nm,n,k\n\n2,3,1024\n,,\n \n5,6,7\n\n",
    "title": '"Our shapes, in m; n and k\nmeasured in May\n\n' + PLAIN,
    "comments": 'm,n,k\n# small,"odd, ones, too\n2,3,1024\n#9,9,9\n5,6,7\n',
    "a name that looks like a comment": "layer,m,n,k\n# first, small\n#1,2,3,1024\n#2,5,6,7\n",
    "numpy.savetxt": "# " + PLAIN,
    "totals": "layer,m,n,k\nup,2,3,1024\ndown,5,6,7\nTotal,7,9,1031\n",
    "other columns": 'k,note,m,n\n1024,"a, ""b""\nc",2,3\n7,5" disk,5,6\n',
    "a header cell of two lines": 'm,n,k,"our\nnote"\n2,3,1024\n5,6,7\n',
    "a column that is nearly ours": "m,n,k,\u0394m\n2,3,1024,9\n5,6,7\n",
    "bars": PLAIN.replace(",", "|"),
    "index column": ",m,n,k\n0,2,3,1024\n1,5,6,7\n",
    "trailing delimiters": "m,n,k,,\n2,3,1024,,\n5,6,7,\n",
    "two files joined": "m,n,k\n2,3,1024\n\ufeffM,N,K\n5,6,7\n",
    "formatted numbers": 'm,n,k\n2.0,3.00,"1,024"\n5,6,7\n',
    "scientific": "m,n,k\n2E+00,3.00E+00,1.024E+03\n5e0,6,7\n",
    "scientific with commas": "m;n;k\n2;3,0E+00;1,024E+03\n5;6;7\n",
    "numpy's default format": "# m,n,k\n2,3,1.024000000000000000e+03\n5,6,7\n",
    "decimal commas": "m;n;k\n2,0;3;1 024\n5;6;7\n",
}


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "shapes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize("name", SAME_SHAPES)
def test_files_as_people_save_them(save, name):
    report = run_json("bench", "--shapes", save(SAME_SHAPES[name]))
    assert products(report) == [(2, 3, 1024, "f16", "rc"), (5, 6, 7, "f16", "rc")]


def test_flags_fill_in_what_a_line_leaves_out(save):
    path = save("m,n,k,DType,Layout\n1,2,3,FP16,CC\n4,5,6,,rr\n7,8,9,bf16\n")
    report = run_json("bench", "--shapes", path, "--dtype", "f32", "--layout", "cr")
    assert products(report) == [
        (1, 2, 3, "f16", "cc"),
        (4, 5, 6, "f32", "rr"),
        (7, 8, 9, "bf16", "cr"),
    ]


def test_a_line_may_have_its_own_batch(save):
    path = save('Batch,m,n,k\n"1,024",1,2,3\n,4,5,6\n1.0,7,8,9\n')
    report = run_json("bench", "--shapes", path, "--batch", 5)
    assert [result["batch"] for result in report["results"]] == [1024, 5, 1]


def test_a_line_may_have_its_own_epilogue(save):
    path = save("m,n,k,out_dtype,beta,bias,activation\n1,2,3,f32,0.5,TRUE,silu\n4,5,6,,,0.0,\n")
    keys = "out_dtype", "beta", "bias", "activation"
    results = run_json("bench", "--shapes", path)["results"]
    assert [[result[key] for key in keys] for result in results] == [
        ["f32", 0.5, True, "silu"],
        ["f16", 0, False, "none"],
    ]


def test_sizes_in_scientific_notation(save):
    (result,) = run_json("bench", "--shapes", save("m,n,k,batch\n1.6E+01,1e2,3,1.2e1\n"))["results"]
    assert [result[key] for key in ("m", "n", "k", "batch")] == [16, 100, 3, 12]


def test_a_refused_line_stops_the_run_before_it_starts(save):
    path = save("m,n,k,dtype\n1,2,3,f16\n4,5,6,bf16\n")
    assert "4x5x6 bf16 rc acc=f16: " in refusal("bench", "--shapes", path, "--accumulate", "f16")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no line names the columns m, n, k"),
        ("2,3,4\n", "no line names the columns m, n, k"),
        ("m,n\n2,3\n", "no line names the columns m, n, k"),
        ("m,n,k\n", "no shapes follow the header"),
        (b"PK\x03\x04\x00\x00", "not UTF-8 text: save it as UTF-8"),
        (PLAIN.encode("utf-16"), "not UTF-8 text: save it as UTF-8"),
        (PLAIN.encode("utf-32-be"), "not UTF-8 text: save it as UTF-8"),
        ("m,n,k\n1,2,1\u00a0024\n", r"line 2: K is '1\xC2\xA0024' (not ASCII: a no-break space?)"),
        ("m,n,k,dtype\u00a0\n1,2,3,f32\n", r"line 1: a column is named 'dtype\xC2\xA0'"),
        ("m\u00a0,n,k\n1,2,3\n", r"line 1: a column is named 'm\xC2\xA0'"),
        ("title\nm,n,k,M\n1,2,3,4\n", "line 2: two columns are named m"),
        ("m,n,k\n1,2,3\n16,4,096,512\n", "line 3: 4 fields, but the header on line 1 has 3"),
        ("m,n,k,note\n16,4,096,512\n", "line 2: '096' is ambiguous"),
        ("m,n,k\r\n\r\n1,2\r\n", "line 3: K is missing"),
        ('m,n,k,note\n1,2,3,"a\nb"\nx,2,3\n', "line 4: M is 'x'"),
        ('m,n,k,note\n1,2,3,"open\n4,5,6\n', "line 2: a quote is never closed"),
        ("m,n,k\n1,2,3\n4;5;6\n", "line 3: M is '4;5;6'"),
        ("m,n,k\n1,2,4.096\n", "line 2: '4.096' is ambiguous"),
        ("m;n;k\n1;2;4,000\n", "line 2: '4,000' is ambiguous"),
        ("m,n,k\n1,2,2.5\n", "line 2: K is '2.5', which is not a whole number"),
        ("m,n,k\n1,2,1.02E+03\n", "line 2: K is '1.02E+03', which may have been rounded"),
        ("m,n,k\n1,2,1.65E+01\n", "line 2: K is '1.65E+01', which is not a whole number"),
        ("m,n,k\n1,2,1E-01\n", "line 2: K is '1E-01', which is not a whole number"),
        ("m,n,k\n1,2,1E+19\n", "line 2: K is 10000000000000000000, which overflows"),
        ("m,n,k\n1,0,3\n", "line 2: N is 0"),
        ("m,n,k\n1,2,99999999999999999999\n", "line 2: K is 99999999999999999999, which overflows"),
        ("m,n,k,batch\n1,2,3,0\n", "line 2: the batch is 0"),
        ("batch,m,n,k,batch\n1,2,3,4,5\n", "line 1: two columns are named batch"),
        ("m,n,k,dtype\n1,2,3,int8\n", "line 2: unknown type 'int8'"),
        ("m,n,k,tf32\n1,2,3,maybe\n", "line 2: tf32 is 'maybe': use 1, true or yes"),
        (
            "m,n,k,Out Dtype\n1,2,3,f32\n",
            "line 1: a column is named 'out dtype': retype it as out_dtype",
        ),
        (
            "m,n,k,out-dtype\n1,2,3,f32\n",
            "line 1: a column is named 'out-dtype': retype it as out_dtype",
        ),
        ("m,n,k,beta\n1,2,3,one\n", "line 2: beta is 'one'"),
        ("m,n,k,layout\n1,2,3,tn\n", "line 2: unknown layout 'tn'"),
    ],
)
def test_bad_files_name_the_line_and_the_cause(save, content, cause):
    path = save(content)
    assert f"{path}: {cause}" in refusal("bench", "--shapes", path)


def test_a_file_that_cannot_be_read(tmp_path):
    assert "absent.csv: No such file" in refusal("bench", "--shapes", tmp_path / "absent.csv")
    assert "Is a directory" in refusal("bench", "--shapes", tmp_path)
