//! Serves `shunt monitor`, and tells watchers, the log and the hook about each interval.

use std::collections::VecDeque;
use std::io;
use std::mem::take;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use shunt_host::Engine;
use shunt_monitor::{Interval, State};
use tracing::{info, warn};

use super::alert_hook::AlertHook;
use super::ipfix;
use crate::control::{Call, Digest, MonitorRequest, News};

/// For a watcher that falls behind.
const INTERVALS_KEPT: usize = 600;
const ALERTS_KEPT: usize = 50;
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Newsroom {
    latest: VecDeque<Interval>,
    /// The number of the interval that is under way.
    current: u64,
    /// Each with the first interval that it wants, and when it came.
    watchers: Vec<(Call, u64, Instant)>,
    hook: AlertHook,
    ipfix: ipfix::Sender,
    digest: Digest,
    /// When the last interval ended.
    heard: Instant,
}

impl Newsroom {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            latest: VecDeque::new(),
            current: 0,
            watchers: Vec::new(),
            hook: AlertHook::start()?,
            ipfix: ipfix::Sender::start()?,
            digest: Digest::default(),
            heard: Instant::now(),
        })
    }

    pub fn publish(&mut self, engine: &mut Engine) {
        if self.heard.elapsed().as_secs_f64() > 2.0 * engine.monitor().settings().interval {
            self.digest.talkers.clear();
        }
        for mut interval in engine.take_intervals() {
            (self.digest.talkers, self.heard) = (take(&mut interval.talkers), Instant::now());
            take(&mut interval.exports).into_iter().for_each(|export| self.ipfix.send(export));
            interval.started.iter().for_each(|name| info!("the policy {name} starts"));
            interval.stopped.iter().for_each(|name| info!("the policy {name} stops"));
            for alert in interval.alerts.iter().filter(|alert| alert.new) {
                warn!("{} {}: {}", alert.kind, alert.target, alert.message);
                self.hook.run(&engine.monitor().settings().alert_hook, alert);
                *self.digest.alerts_by_kind.entry(alert.kind.clone()).or_default() += 1;
                if self.digest.alerts.len() == ALERTS_KEPT {
                    self.digest.alerts.pop_front();
                }
                self.digest.alerts.push_back(alert.clone());
            }
            if self.latest.len() == INTERVALS_KEPT {
                self.latest.pop_front();
            }
            self.latest.push_back(interval);
            self.current += 1;
        }
        let is_due = |(_, wanted, came): &mut (Call, u64, Instant)| {
            *wanted != self.current || came.elapsed() > LONGEST_WAIT
        };
        for (call, wanted, _) in self.watchers.extract_if(.., is_due) {
            let known =
                self.latest.len().saturating_sub(self.current.saturating_sub(wanted) as usize);
            let news = News {
                intervals: self.latest.range(known..).cloned().collect(),
                next: self.current,
            };
            call.reply(Ok::<_, String>(news));
        }
    }

    pub fn digest(&self) -> Digest {
        Digest { ipfix_failures: self.ipfix.failures(), ..self.digest.clone() }
    }

    pub fn serve(&mut self, engine: &mut Engine, request: MonitorRequest, call: Call) {
        match request {
            MonitorRequest::Watch(from) => match engine.watch() {
                Ok(()) => {
                    self.watchers.push((call, from.unwrap_or(self.current), Instant::now()));
                    self.publish(engine);
                }
                Err(error) => drop(call.reply::<()>(Err(error))),
            },
            MonitorRequest::Rows { app, most } => {
                let rows = engine.watch().and_then(|()| Ok(engine.monitor().rows(&app, most)?));
                call.reply(rows);
            }
            other => drop(call.reply(change(engine, other))),
        }
    }
}

fn change(engine: &mut Engine, request: MonitorRequest) -> Result<State> {
    let mut settings = engine.monitor_settings();
    match request {
        MonitorRequest::Add(policy, app) => {
            settings.apps.extend(app.map(|app| (policy.name.clone(), *app)));
            match settings.policies.iter_mut().find(|former| former.name == policy.name) {
                Some(former) => *former = *policy,
                None => settings.policies.push(*policy),
            }
            engine.set_monitor(settings)?;
        }
        MonitorRequest::Remove(name) => {
            let before = settings.policies.len();
            settings.policies.retain(|policy| policy.name != name);
            ensure!(settings.policies.len() < before, "there is no policy `{name}`");
            engine.set_monitor(settings)?;
        }
        MonitorRequest::Load(settings) => engine.set_monitor(*settings)?,
        MonitorRequest::Switch { name, running } => engine.monitor().switch(&name, running)?,
        _ => engine.watch()?,
    }
    Ok(engine.monitor().state())
}
