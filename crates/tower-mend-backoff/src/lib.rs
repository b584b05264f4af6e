//! Tower layer that retries LLM calls with exponential backoff and jitter.
