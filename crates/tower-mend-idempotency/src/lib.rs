//! Tower layer that runs an agent's tool at most once for each business key.
