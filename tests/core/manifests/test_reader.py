import pytest

from orchestrator_core.manifests.reader import ParseError, read_documents

TEXT = "a:\n  - 中文\n  - |\n    x\n    y\n"


def read(text):
    return [value for value, _ in read_documents(text.encode())]


def test_scalars_follow_yaml_1_2():
    assert read("{a: [on, no, 2027-01-02, 1:30, 010, 0x1f, 1e3, '1', ~, true, !!str 2]}") == [
        {"a": ["on", "no", "2027-01-02", "1:30", 10, 31, 1000.0, "1", None, True, "2"]}
    ]


def test_anchors_and_merge_keys_work():
    assert read("a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}")[0]["b"] == {"p": 1, "q": 3}


def test_empty_documents_are_skipped_and_a_list_is_several():
    assert read("---\n# nothing\n---\na: 1\n---\n- b: 2\n- c: 3") == [{"a": 1}, {"b": 2}, {"c": 3}]


@pytest.mark.parametrize(
    "data", [TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), TEXT.replace("\n", "\r\n").encode()]
)
def test_a_file_as_windows_saves_it_reads_like_a_clean_one(data):
    assert read_documents(data) == read_documents(TEXT.encode())


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("data", "line", "message"),
    [
        (b"a: 1\nb: 2\na: 3", 3, "already set on line 1"),
        (b"a:\n\tb: 1", 2, "tab"),
        (b"a: 1\nb: !!python/object:os.system x", 2, "tag"),
        (b"a: 1\nb: [1, 2\nc: 3", 3, "begins on line 2"),
        (b"a: 1\nb: {{goal}}", 2, "key must be plain text"),
        (b"a: &x [*x]", 1, "anchor"),
        ("a: 1\nb: 中文".encode("gbk"), 2, "not UTF-8"),
        (b"# only a comment", None, "no document"),
        (b"[" * 100 + b"]" * 100, 1, "64 levels"),
        (b"[" * 100_000, 1, "nest"),
        (BOMB.encode(), 7, "1,000,000 nodes"),
        (b"#" * (16 * 2**20 + 1), None, "16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_its_line_and_cause(data, line, message):
    with pytest.raises(ParseError, match=message) as caught:
        read_documents(data)
    assert caught.value.line == line
    assert caught.value.remedy
