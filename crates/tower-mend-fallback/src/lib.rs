//! Tower layer that moves LLM calls to another model or origin.
