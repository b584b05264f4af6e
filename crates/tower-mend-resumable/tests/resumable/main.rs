//! Named calls: in one process, and on replicas around a simulated shared store.

mod formats;
mod limits;
mod names;
mod outages;
mod readers;
mod relayed;
mod replicas;
mod seeded;
mod simulated_store;
mod support;
