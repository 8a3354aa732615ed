//! The host's half of an offloaded pipeline, for frames whose prefix the sender makes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use anyhow::{Result, anyhow, ensure};
use shunt_host::placement::Hook;
use shunt_host::{Engine, Options};
use shunt_monitor::{Entries, Settings};

use crate::namespace::Namespace;

/// What the sender needs to play the card.
pub struct Card {
    pub tag: u32,
    pub entries: Entries,
}

/// Runs the engine in `router` for as long as `measure` takes.
pub fn with_host_half<T>(
    router: &Namespace,
    monitor: Option<Settings>,
    measure: impl FnOnce(Card) -> Result<T>,
) -> Result<T> {
    let options = Options { hook: Hook::Xdp, nic_is_external: true, monitor, ..Default::default() };
    let (ended, (sender, card)) = (AtomicBool::new(false), channel());
    thread::scope(|scope| {
        let daemon = scope.spawn(|| router.enter(|| serve(options, sender, &ended)));
        let measured = card.recv().map_err(Into::into).and_then(measure);
        ended.store(true, Ordering::Relaxed);
        daemon.join().map_err(|_| anyhow!("the engine panicked"))?.and(measured)
    })
}

fn serve(options: Options, card: Sender<Card>, ended: &AtomicBool) -> Result<()> {
    let mut engine = Engine::prepare(options)?;
    engine.deploy()?;
    card.send(Card { tag: engine.prefix_tag(), entries: engine.monitor().entries().clone() })?;
    while !ended.load(Ordering::Relaxed) {
        thread::sleep(engine.patience());
        engine.step()?;
    }
    let interfaces = engine.status()?.interfaces.into_iter();
    let (fast, slow) = interfaces.fold((0, 0), |sum, one| (sum.0 + one.fast, sum.1 + one.slow));
    ensure!(slow * 100 <= fast, "{slow} packets with a prefix went to Linux, and {fast} did not");
    Ok(())
}
