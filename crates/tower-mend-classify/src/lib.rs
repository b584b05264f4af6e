//! Tower layer that turns LLM responses into events and typed failures.
