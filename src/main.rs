fn main() -> std::process::ExitCode {
    webhook_gate::cli::run()
}
