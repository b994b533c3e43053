"""What the property tests draw from."""

from hypothesis import strategies as st

seeds = st.integers(0, 2**32)
# Lone surrogates and huge integers are what orjson alone would get wrong.
texts = st.text(st.characters(), max_size=8) | st.just("\ud83d")
scalars = st.none() | st.booleans() | st.integers() | st.integers(2**64, 2**70) | texts
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3)
)
extras = st.dictionaries(st.text("xyz", min_size=1, max_size=3), values, max_size=3)
ids = st.integers(0, 3) | st.sampled_from(["0", "1", "a", 2**70])
