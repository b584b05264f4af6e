//! Tower layer that continues a broken LLM stream where it was cut.
