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
alpha α beta β gamma γ delta δ epsilon ε varepsilon ε zeta ζ eta η theta θ iota ι kappa κ lambda λ
mu μ nu ν xi ξ pi π rho ρ sigma σ tau τ upsilon υ phi φ varphi φ chi χ psi ψ omega ω
Gamma Γ Delta Δ Theta Θ Lambda Λ Xi Ξ Pi Π Sigma Σ Phi Φ Psi Ψ Omega Ω
log log ln ln exp exp min min max max sin sin cos cos tan tan % % { { } }
"""  # noqa: RUF001
_WORDS = _TABLE.split()
_SYMBOLS = dict(zip(_WORDS[::2], _WORDS[1::2], strict=True)) | dict.fromkeys(",; ", " ")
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
    | \\(?P<command>[A-Za-z]+|.) | (?P<script>[_^])(?P<small>\{[^{}]+\}|.) | [\\_^{}]
"""


def read_formula(text: str, start: int, *, final: bool) -> tuple[str, int] | None:
    """What to show for the `$` at `start`, and where that ends in `text`.

    None if it depends on text that has yet to come, which is never so if `text` is `final`.
    """
    just_a_dollar = "$", start + 1
    ahead = text[start + 1 : start + MAX_FORMULA]
    if text[start - 1] in "\\$" or ahead.startswith(" "):
        return just_a_dollar
    found = re.match(_BODY, ahead)
    body = found[0] if found else ""
    closing = ahead[len(body) : len(body) + 2]
    if closing and (closing[0] != "$" or body.endswith(" ") or not {"\\", "^"} & set(body)):
        return just_a_dollar
    if len(closing) < 2 and not final and len(text) < start + MAX_FORMULA:
        return None
    if not closing or closing == "$$":
        return just_a_dollar
    # "3$\times$" is a formula. In "$a\to$b", the dollars start variables.
    in_a_word = re.search(r"[\w{(]", closing[1:]) or text[start - 1].isalnum()
    if in_a_word and not re.fullmatch(r"\\[A-Za-z]+", body):
        return just_a_dollar
    try:
        return re.sub(_MARKUP, _spell, body), start + len(body) + 2
    except KeyError:
        return just_a_dollar


def _spell(markup: re.Match[str]) -> str:
    """Raises `KeyError` for what Unicode can't show."""
    if markup["words"] is not None:
        return markup["words"]
    if markup["degrees"]:
        return "°"
    if markup["script"]:
        small = markup["small"].removeprefix("{").removesuffix("}") or markup["small"]
        return "".join(_SCRIPTS[markup["script"]][each] for each in small)
    return _SYMBOLS[markup["command"]]
