"""In a Mermaid flowchart, a parenthesis in an unquoted label is a syntax error."""

import re

MAX_STATEMENT = 500

# Longer openings come first, so that the parentheses of `a[(b)]` count as its shape.
_SHAPES = r"((( ))) (( )) ([ ]) [( )] [[ ]] {{ }} [/ /] [\ \] [/ \] [\ /] [ ] { } ( ) > ]"
_PLAIN = r'[^"()\[\]{}|]'
_LABEL = rf"((?:{_PLAIN}|\({_PLAIN}*\))+)"
_BRACKETS = [re.escape(bracket) for bracket in _SHAPES.split()]
_PARTS = "|".join(
    [
        # Strings, comments, shape data and the text in `a--text-->b` may hold anything.
        r'"[^"]*"?|%%.*|@\{.*',
        r"(?<![-=.])(?:--|==|-\.)(?![-=.>]|[ox][ |]).*?(?=--|==|\.-|\Z)",
        rf"(?<=[-=>ox.]) ?\|{_LABEL}\|",
        *(
            rf"(?<=\w){opening}{_LABEL}{closing}"
            for opening, closing in zip(_BRACKETS[::2], _BRACKETS[1::2], strict=True)
        ),
    ]
)
_WITHOUT_LABELS = r"(?:style|class|classDef|linkStyle|click|accTitle|accDescr)\b"


def quote_labels(statement: str) -> str:
    """One line of a flowchart, with quotes around each label that needs them."""
    if "(" not in statement or re.match(_WITHOUT_LABELS, statement):
        return statement
    return re.sub(_PARTS, _quote, statement)


def _quote(part: re.Match[str]) -> str:
    label = part.lastindex
    if label is None or "(" not in part[label]:
        return part[0]
    before = part.string[part.start() : part.start(label)]
    return f'{before}"{part[label]}"{part.string[part.end(label) : part.end()]}'
