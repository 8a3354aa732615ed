//! Turns Ctrl-C into an error, so that everything is torn down in order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn catch() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub fn sleep(duration: Duration) -> Result<()> {
    thread::sleep(duration);
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted; everything has been removed");
    Ok(())
}
