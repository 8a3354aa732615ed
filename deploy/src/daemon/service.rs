//! Tells systemd how the daemon is. Without systemd it does nothing.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;

const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Service {
    last_beat: Option<Instant>,
}

impl Service {
    pub fn ready(&self) {
        tell(NotifyState::Ready);
    }

    /// For the watchdog.
    pub fn show_life(&mut self) {
        if self.last_beat.is_none_or(|last| last.elapsed() >= HEARTBEAT) {
            self.last_beat = Some(Instant::now());
            tell(NotifyState::Watchdog);
        }
    }
}

/// A manager that does not listen is no reason to stop forwarding.
fn tell(state: NotifyState<'_>) {
    let _ = sd_notify::notify(false, &[state]);
}
