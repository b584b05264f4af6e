//! A reverse proxy that mends LLM API calls for clients in any language.
//!
//! ```text
//! cargo run --release --example gateway -- --upstream https://api.anthropic.com
//! ```
//!
//! It is the `tower-mend-gateway` program, and `docs/settings.md` describes its flags.

#[global_allocator]
static ALLOCATOR: tower_mend_gateway::Allocator = tower_mend_gateway::Allocator;

fn main() -> std::process::ExitCode {
    tower_mend_gateway::main()
}
