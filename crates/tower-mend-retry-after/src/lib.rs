//! Tower layer that pauses and paces every call when a server says to wait.
