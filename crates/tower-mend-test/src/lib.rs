//! A scripted LLM provider, fault injection, and record and replay for tests.
