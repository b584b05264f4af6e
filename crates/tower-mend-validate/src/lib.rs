//! Tower layer that checks an LLM's output and asks again with the error.
