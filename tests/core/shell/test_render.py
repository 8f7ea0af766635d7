import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator_core.shell import UnsafeValue, render_command

SHELLS = ["/bin/bash", "/bin/sh"]
HOSTILE = 'it\'s "a" $(touch ran) `touch ran` $HOME \\ * ; #\nEOF\nORCH_END\ntouch ran\n中文 {v}.'

# Each prints the value between angle brackets.
POSITIONS = [
    "printf '<%s>' {v}",
    "printf '<%s>' \"{v}\"",
    "printf '<%s>' '{v}'",
    "printf %s '<{v}>'",
    'printf %s "<{v}>"',
    "printf %s \\<{v}\\>",
    "printf %s \"$(printf '<%s>' {v})\"",
    'printf %s "$(printf %s "<{v}>")"',
    'printf %s "$(printf %s "$(printf %s \'<{v}>\')")"',
    "printf %s \"`printf '<%s>' {v}`\"",
    "printf '<%s>' \"${unset:-{v}}\"",
    "printf '<%s>' ${unset:-'{v}'}",
    "x={v}; printf '<%s>' \"$x\"",
    "x=; printf '<%s>' $x{v}",
    "# it's a comment with {v}\nprintf '<%s>' {v}",
    ": a#'b'; printf '<%s>' {v} # don't",
    ": \"it's\" 'a \"b' \\'; printf '<%s>' {v}",
    ": $((1 << 2)) $# $$; printf '<%s>' {v}",
    "printf %s \"$(case a in a) printf '<%s>' {v};; esac)\"",
    "(printf '<%s>' {v})",
    "cat <<EOF\n<{v}>\nEOF",
    "cat <<EOF\n$(printf '<%s>' {v})\nEOF",
    "cat <<'EOF'\n<{v}>\nEOF",
    'cat <<-"EOF"\n\t<{v}>\n\tEOF\n',
    "cat <<A >/dev/null; cat <<\\B\nit's\nA\n<{v}>\nB",
    "cat <<'EOF' >/dev/null\nit's \"\nEOF\nprintf '<%s>' {v}",
]
BASH_POSITIONS = [
    "printf %s $'\\x3c{v}\\x3e'",
    "cat <<< '<{v}>'",
    "[[ {v} == {v} && 1 -eq 1 ]] && printf '<%s>' {v}",
    "a=({v}); printf '<%s>' \"${a[0]}\"",
    "let x=1; echo let {v} >/dev/null; printf '<%s>' {v}",
]
CASES = [(shell, each) for shell in SHELLS for each in POSITIONS]
CASES += [("/bin/bash", each) for each in BASH_POSITIONS]


def run(shell, template, cwd=None, **variables):
    command, env = render_command(template, variables)
    done = subprocess.run(
        [shell, "-c", command], env=env | {"LANG": "C.UTF-8"}, cwd=cwd, capture_output=True
    )
    assert done.stderr == b""
    return done.stdout.decode()


@pytest.mark.parametrize(("shell", "template"), CASES)
def test_a_value_arrives_byte_for_byte_and_never_runs(shell, template, tmp_path):
    for value in (HOSTILE, "plain-1.0", "EOF", "", " two  words "):
        assert run(shell, template, tmp_path, v=value).removesuffix("\n") == f"<{value}>"
    assert list(tmp_path.iterdir()) == []


@settings(max_examples=200)
@given(
    st.sampled_from(CASES),
    st.text(
        st.sampled_from("'\"`$\\(){}[]<>|&;#*?~!= \t\r\n")
        | st.characters(codec="utf-8", min_codepoint=32)
    ),
)
def test_any_text_survives_any_position(case, value):
    assert run(*case, v=value).removesuffix("\n") == f"<{value}>"


@pytest.mark.parametrize("shell", SHELLS)
def test_a_quoted_here_document_stays_literal_around_a_value(shell):
    body = "$HOME `x` \\n \\\n${y} {unknown} \\"
    assert (
        run(shell, f"cat <<'EOF'\n{body}{{v}}\n{{v}}\nEOF\necho end", v="EOF")
        == f"{body}EOF\nEOF\nend\n"
    )


def test_a_backslash_before_a_value_in_double_quotes_is_kept():
    assert run("/bin/bash", 'printf %s "C:\\{v}"', v="a b") == "C:\\a b"


@pytest.mark.parametrize(
    "template",
    [
        "echo $(( {v} + 1 ))",
        'echo "$(( "{v}" + 1 ))"',
        "echo $[{v} + 1]",
        "(( x = {v} + 1 )); echo $x",
        "let x={v}+1; echo $x",
        "declare -i x={v}+1; echo $x",
        "[[ {v} -eq 2 ]] && echo 3",
        'if [[ 2 -eq "{v}" ]]; then echo 3; fi',
        "a=(1 2 3); echo ${a[{v}]}",
        "a[{v}]=3; echo ${a[2]}",
        "s=123; echo ${s:{v}}",
    ],
)
def test_arithmetic_takes_only_integers(template):
    assert run("/bin/bash", template, v="2\n") == "3\n"
    with pytest.raises(UnsafeValue, match="not an integer"):
        render_command(template, {"v": "a[$(touch ran)]"})


def test_a_command_inside_arithmetic_takes_any_value():
    assert run("/bin/bash", "echo $(( $(printf %s {v} | wc -c) + 1 ))", v="a b") == "4\n"


def test_other_braces_are_left_alone():
    template = """echo '{"a": 1}' ${v} {unknown} {a,b} \\{v} # {v}"""
    assert render_command(template, {"v": "x"}) == (template, {})


def test_bare_ticket_paths_give_a_word_each():
    template = "printf '<%s>' {ticket_paths} \"{ticket_paths}\""
    assert run("/bin/sh", template, ticket_paths="a.md *票.md") == "<a.md><*票.md><a.md *票.md>"


@pytest.mark.parametrize(
    ("value", "problem"), [("a\0b", "NUL"), ("x" * 200_000, "120 KiB")], ids=["nul", "long"]
)
def test_a_value_that_cannot_travel_is_refused(value, problem):
    with pytest.raises(UnsafeValue, match=problem):
        render_command("echo {v}", {"v": value})


SUBSCRIPTS = ["a[$(touch ran)]", "a[`touch ran`]", 'a["]"$(touch ran)]', "1 + a[b[0]$(touch ran)]"]


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("n={v}; echo $((n + 1))", SUBSCRIPTS),
        ("n={v}; if [[ $n -gt 0 ]]; then :; fi", SUBSCRIPTS),
        ("[[ $(echo {v}) \\\n -gt 0 ]]", SUBSCRIPTS),
        ("echo $(( $(echo {v}) + 1 ))", SUBSCRIPTS),
        ("declare -r -i n={v}", SUBSCRIPTS),
        ("time let y={v}", SUBSCRIPTS),
        ("[ -v {v} ]", SUBSCRIPTS[:2]),
        ("read {v} <<< 1", SUBSCRIPTS[:2]),
        ("printf -v {v} 1", SUBSCRIPTS[:2]),
        ("n={v}; echo ${!n}", SUBSCRIPTS[:2]),
        ("n={v}; b=(1); echo ${b[n]}", SUBSCRIPTS),
        ("echo hi >& {v}.log", ["$(touch ran)"]),
        ("a=([{v}]=1)", ["$(touch ran)"]),
        ("declare -a a={v}", ["($(touch ran))"]),
    ],
)
def test_a_value_that_bash_would_evaluate_later_is_refused(template, values):
    for value in values:
        with pytest.raises(UnsafeValue):
            render_command(template, {"v": value})


def test_code_in_a_prompt_still_passes_through_a_command_with_arithmetic():
    prompt = 'Fix `rows[i][0]` and d["key"], see [the docs](x), then run $(make test).'

    assert run("/bin/bash", "n=$((1 + 1)); printf %s {v} 2>&1", v=prompt) == prompt


def test_a_plain_value_does_not_merge_with_its_neighbours(tmp_path):
    command = "echo {n}>count; cat count; echo {{range}} {1..{n}} ${{name}}"

    assert (
        run("/bin/bash", command, tmp_path, n="2", range="1..3", name="LANG")
        == "2\n{1..3} 1 2 C.UTF-8\n"
    )
