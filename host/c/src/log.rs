use std::io;

/// Sends warnings to stderr. Only the first call has an effect.
pub fn start() {
    let _ = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(io::stderr)
        .without_time()
        .log_internal_errors(false)
        .try_init();
}
