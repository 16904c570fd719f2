fn main() -> std::process::ExitCode {
    quartet_solvers::main()
}
