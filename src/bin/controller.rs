fn main() -> std::process::ExitCode {
    quartet_controller::main()
}
