//! The smallest case of each fault that the simulation or a fuzzer has found.

mod allowance;
mod background;
mod chat_calls;
mod continuations;
mod hints;
mod slow_readers;
mod stored;
