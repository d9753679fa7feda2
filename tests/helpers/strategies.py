"""Hypothesis strategies that several test modules share."""

from hypothesis import strategies as st

spans = st.lists(st.floats(0, 1), min_size=2, max_size=2, unique=True).map(sorted).filter(lambda s: s[1] - s[0] > 1e-6)
boxes = st.builds(lambda x, y: (x[0], y[0], x[1], y[1]), spans, spans)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(["phrase", "box", "x"]), inner),
)
