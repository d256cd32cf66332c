//! The one place that starts a program.

/// Replaces this process with a fresh run of the same binary. It returns only where that fails.
pub(crate) fn restart_with(arguments: &[&str]) {
    #[cfg(unix)]
    if let Ok(own) = std::env::current_exe() {
        let _ = std::os::unix::process::CommandExt::exec(std::process::Command::new(own).args(arguments));
    }
    #[cfg(not(unix))]
    let _ = arguments;
}
