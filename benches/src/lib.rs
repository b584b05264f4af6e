//! What the benchmarks and the allocation tests share: texts, their wire forms, a bare service
//! that replays them, and a caller.

pub mod caller;
pub mod text;
pub mod timing;
pub mod upstream;
pub mod wire;
