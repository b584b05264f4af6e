//! A Responses caller names a mended or moved answer by its id, or by its items' ids.

mod deletion;
mod lost;
mod naming;
mod pools;
mod provider;
mod records;
mod restart;
mod support;
