"""Simple inline LaTeX as Unicode. A formula is converted whole or not at all."""

import re

MAX_FORMULA = 160

_TABLE = """
le ≤ leq ≤ ge ≥ geq ≥ ne ≠ neq ≠ lt < gt > ll ≪ gg ≫ approx ≈ sim ∼ simeq ≃ cong ≅ equiv ≡ propto ∝
to → rightarrow → longrightarrow ⟶ leftarrow ← gets ← leftrightarrow ↔ Rightarrow ⇒ Leftarrow ⇐
Leftrightarrow ⇔ implies ⟹ iff ⟺ mapsto ↦ uparrow ↑ downarrow ↓
times × div ÷ cdot · pm ± mp ∓ circ ∘ oplus ⊕ otimes ⊗ infty ∞ partial ∂ nabla ∇ degree °
in ∈ notin ∉ subset ⊂ subseteq ⊆ supset ⊃ supseteq ⊇ cup ∪ cap ∩ setminus ∖ emptyset ∅
forall ∀ exists ∃ neg ¬ lnot ¬ land ∧ wedge ∧ lor ∨ vee ∨ checkmark ✓
dots … ldots … cdots ⋯ lfloor ⌊ rfloor ⌋ lceil ⌈ rceil ⌉ langle ⟨ rangle ⟩
alpha α beta β gamma γ delta δ epsilon ϵ varepsilon ε zeta ζ eta η theta θ iota ι kappa κ lambda λ
mu μ nu ν xi ξ pi π rho ρ sigma σ tau τ upsilon υ phi ϕ varphi φ chi χ psi ψ omega ω
Gamma Γ Delta Δ Theta Θ Lambda Λ Xi Ξ Pi Π Sigma Σ Phi Φ Psi Ψ Omega Ω
% % { { } }
"""  # noqa: RUF001
_WORDS = _TABLE.split()
_SYMBOLS = dict(zip(_WORDS[::2], _WORDS[1::2], strict=True)) | dict.fromkeys(",; ", " ")
_FUNCTIONS = ("log", "ln", "exp", "min", "max", "sin", "cos", "tan")
_SCRIPTS = {
    "^": dict(zip("0123456789+-()nik", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁽⁾ⁿⁱᵏ", strict=True)),
    "_": dict(zip("0123456789+-()nijk", "₀₁₂₃₄₅₆₇₈₉₊₋₍₎ₙᵢⱼₖ", strict=True)),
}

# What a formula, or the start of one, is made of. A word of three letters is not, so the text
# after a price or a shell variable is released at once.
_BODY = r"""(?x)(?:
    \\(?:text|mathrm)\{[\w ./-]*\}? | \\(?:[A-Za-z]+|[,;%{}\ ]|\Z)
    | [A-Za-z]{1,2}(?![A-Za-z]) | [-+=<>()\[\],.:/|!'^_{}0-9\ ]
)*+"""
_MARKUP = r"""(?x)
    \\(?:text|mathrm)\{(?P<words>[^{}]*)\} | (?P<degrees>\^(?:\\circ\b|\{\\circ\}))
    | \\(?P<command>[A-Za-z]+|.)
    # In "2^32" TeX raises one digit and the writer meant both, so that is left alone.
    | (?P<script>[_^])(?P<small>\{[^{}]+\}|\w(?![A-Za-z0-9]|[.,]\d)) | [\\_^{}]
"""
# Without its delimiters, a formula could become a tag or a link, or start a quotation or a list.
_INLINE_MARKDOWN = r"<[A-Za-z/!?]|\][(\[:]"
_BLOCK_MARKDOWN = r"[>=\[]|(?:[-+]+|\d*[.)])(?: |\Z)"
# In an address, a tag or HTML's code, the same characters are no formula.
_LITERAL = r"(?i)(?:(?:://|\]\()[^\s)]*|<[a-z]+ [^<>]*=[^<>]*|<(?:code|pre|kbd|samp)\b[^<]*)\Z"
_LINE_START = r"(?:\n|\A)[-+*>\d.) \t]*\Z"


def read_formula(text: str, start: int, *, final: bool) -> tuple[str, int] | None:
    """What to show for the `$` or backslash at `start`, and where that ends in `text`.

    None if it depends on text that has yet to come, which is never so if `text` is `final`.
    """
    unchanged = text[start], start + 1
    opening, closing = ("$", "$") if text[start] == "$" else ("\\(", "\\)")
    window = text[start : start + MAX_FORMULA]
    may_grow = not final and len(window) < MAX_FORMULA
    if text[start - 1] in "\\$" or window.startswith("$ "):
        return unchanged
    if not window.startswith(opening):
        return None if may_grow and opening.startswith(window) else unchanged
    found = re.match(_BODY, window[len(opening) :])
    body = found[0] if found else ""
    end = len(opening) + len(body) + len(closing)
    closed, after = window[end - len(closing) : end], window[end : end + 1]
    if closed and (closed != closing or not {"\\", "^"} & set(body)):
        return unchanged
    if closed == "$" and body.endswith(" "):
        return unchanged
    if not after and may_grow:
        return None
    if not closed or after == "$" or end == MAX_FORMULA:
        return unchanged
    # "3$\times$" is a formula. In "$a\to$b", the dollars start variables.
    in_a_word = re.match(r"(?a)[\w{(]", after) or re.match(r"[A-Za-z0-9]", text[start - 1])
    if in_a_word and not (re.fullmatch(r"\\[A-Za-z]+", body) and body[1:] in _SYMBOLS):
        return unchanged
    before = text[max(0, start - 48) : start]
    # In sed's "s/\(a^2\)/" and in "\(a^2\)\1", the delimiters make a group.
    is_group = opening != "$" and (before[-1] in "/'^" or after in ("/", "\\"))
    # Unicode has one level of scripts, so "x^2^3" would read as the 23rd power.
    if is_group or re.search(_LITERAL, before) or re.search(r"([_^])(?:\w|\{[^{}]*\})\1", body):
        return unchanged
    try:
        spelled = re.sub(_MARKUP, _spell, body.strip(" "))
    except KeyError:
        return unchanged
    return unchanged if _changes_markdown(before, spelled, after) else (spelled, start + end)


def _changes_markdown(before: str, spelled: str, after: str) -> bool:
    if not spelled or spelled != spelled.strip() or "_" in spelled:
        return True
    if re.search(_INLINE_MARKDOWN, before[-1] + spelled + after):
        return True
    return bool(re.match(_BLOCK_MARKDOWN, spelled) and re.search(_LINE_START, before))


def _spell(markup: re.Match[str]) -> str:
    """Raises `KeyError` for what Unicode can't show."""
    if markup["words"] is not None:
        return markup["words"]
    if markup["degrees"]:
        return "°"
    if markup["script"]:
        small = markup["small"].removeprefix("{").removesuffix("}") or markup["small"]
        return "".join(_SCRIPTS[markup["script"]][each] for each in small)
    if (name := markup["command"]) in _FUNCTIONS:
        # TeX sets a function's name apart from its neighbours.
        before, after = markup.string[: markup.start()], markup.string[markup.end() :]
        left = " " if re.search(r"[\w)}]\Z", before) else ""
        return left + name + (" " if re.match(r"\d|\\[A-Za-z]", after) else "")
    return _SYMBOLS[name]
