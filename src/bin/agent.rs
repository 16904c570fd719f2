fn main() -> std::process::ExitCode {
    quartet_agent::main()
}
