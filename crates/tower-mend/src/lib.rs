//! Tower layers that make the failures of LLM API calls invisible.
