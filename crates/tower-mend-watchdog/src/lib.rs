//! Tower layer that cuts LLM streams which have stalled.
