//! The `tower-mend-gateway` program.

#[global_allocator]
static ALLOCATOR: tower_mend_gateway::Allocator = tower_mend_gateway::Allocator;

fn main() -> std::process::ExitCode {
    tower_mend_gateway::main()
}
