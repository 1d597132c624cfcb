fn main() -> std::process::ExitCode {
    mailbridge::cli::main(mailbridge::transform::Registry::default())
}
