#[global_allocator]
static ALLOCATOR: quartet_solvers::Allocator = quartet_solvers::Allocator;

fn main() -> std::process::ExitCode {
    quartet_solvers::main()
}
