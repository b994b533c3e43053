import itertools
import random
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agyproxy.antigravity.echoes import is_only_echo
from antigravity_fix_text import TextFilter
from antigravity_fix_text.echo import MAX_BLOCK

PREAMBLE = (
    "The following is a <SYSTEM_MESSAGE> not actually sent by the user. It is provided by the "
    "system as important information to pay attention to.\n\n"
)
OPEN = "<SYSTEM_MESSAGE>\n[Message] timestamp=now content=Check `it"
BLOCK = OPEN + "\n</SYSTEM_MESSAGE>"
TASK = "0b1c2d3e-0000-4000-8000-123456789abc/task-7"
ECHOES = [
    BLOCK,
    PREAMBLE + BLOCK,
    f"<system_message>\n[Message] timestamp=2026-01-02T03:04:05Z sender={TASK}\n</system_message>",
    f"<system_message>Task {TASK} has finished.</system_message>",
    f"<task_notification>\nTask {TASK} completed with exit code 0.\n\n緑\n</task_notification>",
    f"<task_notification>\r\n<task_id>{TASK}</task_id>\r\n</task_notification>",
    f"# Background Task Update: `{TASK}`\n\n```text\nok\n```\n\n<task_metadata>\n</task_metadata>",
    "# Background Task Update\n\n<task_metadata>\nstatus: exited\n</task_metadata>",
]
LOOK_ALIKES = [
    "<SYSTEM_MESSAGE>\nYou are a helpful assistant.\n</SYSTEM_MESSAGE>",
    "<SYSTEM_MESSAGE>\n[Message] timestamp={time} content={text}\n</SYSTEM_MESSAGE>",
    "<system_message>Tu es un assistant.</system_message>",
    "<task_notification>\nTask {id} is done.\n</task_notification>",
    "<SYSTEM_MESSAGE>\n",
    "# Background Task Update\n\nDer Build ist fertig. " + "Alles gut. " * 22,
    "# Background Task Update\n\nMy format.\n\n<task_metadata>\nid: {id}\n</task_metadata>",
    f"```xml\n{ECHOES[4]}\n```",
    f"    <system_message>Task {TASK} has finished.</system_message>",
]


def cleaned(chunks):
    text_filter = TextFilter()
    return "".join(map(text_filter.feed, chunks)) + text_filter.flush()


def chart(line):
    return f"```mermaid\nflowchart LR\n  {line}\n```\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"done{PREAMBLE}{BLOCK}Noted.", "doneNoted."),
        (f"a {BLOCK}{BLOCK} $\\pi$", "a  π"),
        *((f"a\n{echo}\nb", "a\n\nb") for echo in ECHOES),
        *((f"{OPEN}`\nRespuesta.\n{echo}", f"{OPEN}`\nRespuesta.\n") for echo in ECHOES),
        (r"$a\sin x$, $\sin\theta\cos(y)$, $n\log_2 n$", "a sin x, sin θ cos(y), n log₂ n"),
        (r"$\phi \ne \varphi$, $\epsilon \ne \varepsilon$", "ϕ ≠ φ, ϵ ≠ ε"),
        (r"$2^{32}$ is $> 10^6$", "2³² is > 10⁶"),
        (r"\(a \le b\), \( x^2 \), 当\(a \to b\)时$n^2$个", "a ≤ b, x², 当a → b时n²个"),
        ("    $\\pi$\n$\\pi$", "    $\\pi$\nπ"),
        (chart("a--f(g(x))-->b[h(y)]"), chart('a--f(g(x))-->b["h(y)"]')),
        (f"```sh\nls\n```\n{BLOCK}", "```sh\nls\n```\n"),
        (f"A stray ` tick.\n\n{BLOCK}", "A stray ` tick.\n\n"),
        (f"{OPEN}`, never closed: $\\pi$", f"{OPEN}`, never closed: π"),
        (r"$a \le b$", "a ≤ b"),
        (r"$5 or $x \to y$, `$z \to y$`", r"$5 or x → y, `$z \to y$`"),
        (r"$O(n^2 \log n)$ and $x_{10} \ne 90^\circ$", "O(n² log n) and x₁₀ ≠ 90°"),
        (r"$\approx$100, A$\to$B, $\ge 5\text{ ms}$", "≈100, A→B, ≥ 5 ms"),
        (chart("a[API (Prod)] --> b[(db)]"), chart('a["API (Prod)"] --> b[(db)]')),
        (chart("a{ok (y)?} -->|f(x)| b(g(x))"), chart('a{"ok (y)?"} -->|"f(x)"| b("g(x)")')),
        (chart("a[(db (main))] --- b([f(x)])"), chart('a[("db (main)")] --- b(["f(x)"])')),
        (chart("a[(x) or (y)]"), chart('a["(x) or (y)"]')),
        ("~~~mermaid\r\ngraph TD; a[f(x)]\r\n~~~", '~~~mermaid\r\ngraph TD; a["f(x)"]\r\n~~~'),
    ],
)
def test_solution(text, expected):
    assert cleaned([text]) == cleaned(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Use Arc<Context> and <Context.Provider>, then <task_output> and more.",
        "The <SYSTEM_MESSAGE> tag ends at </SYSTEM_MESSAGE>. The following is a list.",
        "Got a message from a background task:\n[s/task-1] Output:\nno footer, and the answer",
        f"{PREAMBLE}{OPEN} and the real answer",
        PREAMBLE,
        r"sed 's/\(a^2\)/x/' and \(x^2\)\1",
        r"[l](a/$\alpha$) https://x.test/$\pi$/a <a href='x$\pi$'>",
        r"<code>$\times$</code> <pre>$\le$</pre>",
        r"$2^2^3$ and $x^{2}^{3}$",
        *LOOK_ALIKES,
        f"{OPEN}`\n\nThe answer, which ends at </SYSTEM_MESSAGE> as asked.",
        r"$2^32$ $10^-3$ $e^2x$ $x_ij \le 1$ $2^1.5$ $2^(n)$ \(2^32\) \(x\) s/\(a\)/\1/ \\(a^2\\)",
        "- $> 10^6$ rows\n$- 2^3$\n1. $+ 2^3$\n> $1. \\pi$\n\\(\\gt 5\\)\n$[a]: \\pi$",
        r"$a \lt\text{b}$ $\lt$b $[\pi]$(x) $\text{_a_}$ **$\pi\,$** x$\sin$y",
        "Code:\n\n    print('$\\times$')\n\tx = '\\(\\pi\\)'\n>     $\\pi$\n    "
        + "x" * 99
        + " $\\pi$",
        chart("A--parse(read(x))-->B==f(g(x))==>C-.f(g(x)).->D"),
        f"```\n{PREAMBLE}{BLOCK}\n```",
        "`<SYSTEM_MESSAGE>[Message] x</SYSTEM_MESSAGE>`",
        r"C:\path\to\x and \le alone",
        "It costs $5, or $5-$10, or 5$ and 6$.",
        r"echo $HOME/$x $a$b ${x}$y $1 $? $$ $a\to$b $p\to\x$ $d\in $e",
        r"\$a \le b\$ and $$a \le b$$ and $x$ and $\frac{a}{b} \le 1$ and $x^y$",
        r"`$a \le b$` and ``a ` $a \le b$`` and ```$a \le b$```",
        "```tex\n$a \\le b$\n\nx = '```'\n$a \\le b$\n```",
        "````md\n```\n$a \\le b$\n```\n$a \\le b$\n````",
        "```py\ndef f():\n    ```\n    $a \\le b$\n    ```\n```",
        "- item\n  ~~~\n  $a \\le b$\n  ~~~",
        "> ```\n> $a \\le b$\n> ```",
        "Run this: ```sh\n\necho $a \\le b$\n```",
        "A stray `\n```\n\n$a \\le b$\n```",
        "```python\ngraph = a[f(x)]\n```\na[f(x)]",
        "```mermaid\nsequenceDiagram\n  A->>B: graph a[f(x)]\n```",
        chart("a[(db)] --> b([go]) --> c((o)) --> d(((x))) --> e[[s]] --> f{{h}} --> g(r)"),
        chart('a["f(x)"] -->|"g(x)"| b("h[i(x)]") -- f(g(x)) --> c'),
        chart("%% a[f(x)]\n  click a call go(f(1))\n  style a fill:var(--x, rgb(1,2,3))"),
        chart('a["one\n  b[f(x)]"]'),
    ],
)
def test_left_alone(text):
    assert cleaned([text]) == cleaned(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "Plain.",
        "The end",
        "a `b",
        "a `",
        "```py\nx",
        "$5 each",
        "$HOME",
        "a <b",
        "$x$ ",
        "# Title",
        "<SYSTEM_MESSAGE>\nYou",
    ],
)
def test_what_cannot_match_is_not_held(text):
    assert TextFilter().feed(text) == text


def test_an_unclosed_block_is_released_at_the_bound():
    text = OPEN + "x" * MAX_BLOCK
    assert TextFilter().feed(text) == text


def test_a_flush_keeps_code_open():
    text_filter = TextFilter()
    assert text_filter.feed("```\na") + text_filter.flush() == "```\na"
    assert text_filter.feed(" $\\pi$ ") == " $\\pi$ "


PIECES = [
    *(PREAMBLE, PREAMBLE[:20], OPEN, BLOCK, "<SYSTEM_MESSAGE>", "</SYSTEM_MESSAGE>", "T", "<"),
    *("$", "$a \\le b$", "\\", "\\to", "\\text{", "^2", "_", "{", "}", "5", "x", "word", " "),
    *("1+" * 39, "`", "``", "```", "`" * 47, "~", "~~~", "\n", "\n\n", "\r\n", "\n```\n", "> "),
    *("\n```mermaid\n", "\n```mermaid\ngraph TD\n", "graph ", "a[f(x)]", "(", ")", "[", "]", '"'),
    *(
        "\\(",
        "\\)",
        "#",
        "    ",
        "task-1",
        "<task_notification>",
        *ECHOES[3:],
        "|",
        "-->",
        " " * 46,
        "y" * 245,
        "é",
        "\ud800",
    ),
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), st.data())
def test_chunking_makes_no_difference(text, data):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=12)))
    chunks = [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]
    assert cleaned([text]) == cleaned(chunks) == cleaned(text)


@given(st.lists(st.sampled_from([p for p in PIECES if not set(p) & set("$(/")])).map("".join))
def test_nothing_is_lost_whenever_it_is_flushed(text):
    text_filter = TextFilter()
    chunks = [text[at : at + 7] for at in range(0, len(text), 7)]
    assert "".join(text_filter.feed(chunk) + text_filter.flush() for chunk in chunks) == text


PROSE = [
    "The answer is 42.",
    "Готово, 5 $.",
    "答案:<b>是</b>",
    "# Title",
    "a `b` c",
    "İß #",
    OPEN + "`",
]


@pytest.mark.parametrize("seed", range(200))
def test_only_real_echoes_are_lost_however_the_text_is_cut(seed):
    rng = random.Random(seed)
    parts = rng.choices([*ECHOES, *LOOK_ALIKES, *PROSE * 2], k=rng.randint(1, 10))
    text = "\n\n".join(parts)
    expected = "\n\n".join("" if part in ECHOES else part for part in parts)
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randint(1, 60)))
    chunks = [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]
    assert cleaned([text]) == cleaned(chunks) == cleaned(text) == expected
    assert is_only_echo(text) == (not expected.strip())


def chunks_of(text, size):
    return (text[at : at + size] for at in range(0, len(text), size))


def work(text, size):
    """The lines run, and the characters of every string that is given to a method of the filter."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += 1
        if event == "return" and frame.f_code.co_name in ("_scan", "take"):
            count += len(frame.f_locals["text"])
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        cleaned(chunks_of(text, size))
    finally:
        sys.settrace(before)
    return count


CHART = "```mermaid\ngraph TD\n"
HARD = {
    "dollars": ("", "$"),
    "endless formulas": ("", "$" + "1+" * 100),
    "backticks": ("", "`"),
    "near echoes": ("", PREAMBLE),
    "unclosed echoes": ("", OPEN),
    "echoes": ("", BLOCK),
    "long statements": (CHART, "a[(" * 160 + "\n"),
    "one endless statement": (CHART, "a(b"),
}


@pytest.mark.parametrize("size", [5, 10**9])
@pytest.mark.parametrize("name", HARD)
def test_work_is_linear(name, size):
    start, unit = HARD[name]
    cleaned([start + unit * 3])  # Imports and compiles.
    # Echoes are measured past the bound on a block.
    times = (MAX_BLOCK if name == "unclosed echoes" else 8000) // len(unit)
    short, long = (work(start + unit * times * scale, size) for scale in (1, 3))
    assert long <= 3.3 * short
    assert long <= 150 * len(unit) * times * 3


@pytest.mark.parametrize("seed", range(4))
def test_fuzz_within_bounds_of_work_and_memory(seed):
    rng = random.Random(seed)
    pieces = rng.sample(PIECES, 30) if seed else [p for p in PIECES if "</" not in p]
    text = "".join(rng.choices(pieces, k=4000))
    expected = cleaned([text])
    assert work(text[:20_000], 9) < 150 * 20_000

    text_filter, shown = TextFilter(), 0
    tracemalloc.start()
    try:
        for chunk in chunks_of(text, rng.randint(8, 40)):
            output = text_filter.feed(chunk)
            assert expected.startswith(output, shown)
            shown += len(output)
            assert text_filter.held < MAX_BLOCK
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert text_filter.flush() == expected[shown:]
    assert peak < 2**20
