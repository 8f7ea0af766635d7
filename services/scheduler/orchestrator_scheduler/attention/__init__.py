"""The Attention queue: what needs a person, and what people do about it."""
