//! Keeps the policies in force, and closes each interval.

use std::collections::BTreeMap;

use shunt_loader::Maps;
use shunt_nic::Secrets;

use crate::apps::{App, Linkage, Period, Workshop};
use crate::dispatcher::Dispatcher;
use crate::policy::{Mode, Policy, Trigger};
use crate::sketch::Banks;
use crate::{
    Alert, Counters, Entries, Error, HashKey, Interval, Moment, PolicyState, Result, Row, Settings,
    SharedSketch, State, abi,
};

/// An alert that comes again within this time is not new.
const EPISODE_NANOSECONDS: u64 = 30_000_000_000;
/// For each application and interval.
const MAX_ALERTS: usize = 50;

pub struct Monitor {
    settings: Settings,
    dispatcher: Dispatcher,
    banks: Banks,
    hash_key: HashKey,
    workshop: Workshop,
    /// For each policy, its bit in the tables and whether it runs.
    triggers: Vec<(u32, Trigger)>,
    /// In the order of visits.
    apps: Vec<App>,
    /// Bits are handed out in turn, since a frame on its way from a card may still have an old one.
    latest_bit: u32,
    began: (Moment, Counters),
    /// When each alert last came, by kind, target and source.
    episodes: BTreeMap<(String, String, Option<String>), u64>,
}

impl Monitor {
    /// `maps` are the host program's.
    pub fn open(maps: &Maps, cpus: u32, secrets: &Secrets) -> Result<Self> {
        Ok(Self {
            settings: Settings::metrics_only(),
            dispatcher: Dispatcher::open(maps)?,
            banks: Banks::open(maps)?,
            hash_key: secrets.hash_key,
            workshop: Workshop::new(
                cpus,
                bytemuck::cast([secrets.hash_key[0], secrets.hash_key[1]]),
            ),
            triggers: Vec::new(),
            apps: Vec::new(),
            latest_bit: 1,
            began: Default::default(),
            episodes: BTreeMap::new(),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What a card's tables must hold.
    pub fn entries(&self) -> &Entries {
        &self.dispatcher.tables.entries
    }

    /// Calls `link` if the host program needs other applications. If that or anything before it
    /// fails, nothing has changed. Policies and applications that stay are not interrupted.
    pub fn apply<E: From<Error>>(
        &mut self,
        settings: Settings,
        link: impl FnOnce(Linkage) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        settings.check().map_err(Error::from)?;
        let triggers = self.triggers_for(&settings.policies);
        let bits = triggers.iter().map(|(bit, _)| *bit);
        let policies: Vec<_> = settings.policies.iter().zip(bits).collect();
        let tables = settings.tables(&policies, &self.dispatcher.tables).map_err(Error::from)?;
        let order = settings.app_order().map_err(Error::from)?;
        let mut fresh = self.workshop.make_missing(&order, &settings, &self.apps)?;

        let find = |name: &&str| fresh.iter().chain(&self.apps).find(|app| app.name == **name);
        if !fresh.is_empty() || self.apps.iter().map(|app| &app.name).ne(&order) {
            link(Linkage::of(order.iter().filter_map(find))?)?;
        }
        self.dispatcher.add_entries(tables).map_err(Error::from)?;
        self.apps.retain(|app| fresh.iter().all(|new| new.name != app.name));
        self.apps.retain(|app| order.contains(&app.name.as_str()));
        self.apps.append(&mut fresh);
        self.apps.sort_by_key(|app| order.iter().position(|name| *name == app.name));
        for app in &mut self.apps {
            app.settings = settings.app(&app.name).unwrap_or_default();
        }
        (self.settings, self.triggers) = (settings, triggers);
        self.publish();
        Ok(self.dispatcher.drop_former_entries().map_err(Error::from)?)
    }

    fn policies(&self) -> impl Iterator<Item = (&Policy, &(u32, Trigger))> {
        self.settings.policies.iter().zip(&self.triggers)
    }

    fn triggers_for(&mut self, policies: &[Policy]) -> Vec<(u32, Trigger)> {
        let former = |policy: &Policy| self.policies().find(|(old, _)| old.name == policy.name);
        let mut taken = policies.iter().filter_map(former).fold(0, |all, (_, (bit, _))| all | bit);
        let mut latest = self.latest_bit;
        let mut triggers = Vec::new();
        for policy in policies {
            let former = former(policy);
            let bit = former.map(|(_, (bit, _))| *bit).unwrap_or_else(|| {
                let bits = (1..=abi::MAX_POLICIES).map(|turn| latest.rotate_left(turn));
                latest = bits.into_iter().find(|bit| bit & taken == 0).unwrap_or(latest);
                latest
            });
            taken |= bit;
            triggers
                .push((bit, Trigger::new(policy, former.map(|(old, (_, state))| (old, state)))));
        }
        self.latest_bit = latest;
        triggers
    }

    fn publish(&mut self) {
        let bits = |counts: &dyn Fn(&Policy) -> bool| {
            let running =
                self.policies().filter(|(policy, (_, state))| state.running && counts(policy));
            running.fold(0, |all, (_, (bit, _))| all | bit)
        };
        let wanted_by: Vec<u32> =
            self.apps.iter().map(|app| bits(&|policy| policy.apps.contains(&app.name))).collect();
        let numbers = self.apps.iter().map(|app| app.number);
        self.dispatcher.publish(bits(&|_| true), numbers.zip(wanted_by.iter().copied()));
        for (app, policies) in self.apps.iter_mut().zip(wanted_by) {
            app.set_running(policies != 0);
        }
    }

    /// Starts or stops a manual policy.
    pub fn switch(&mut self, name: &str, running: bool) -> Result<()> {
        let index = self.settings.policies.iter().position(|policy| policy.name == name);
        let index = index.ok_or(Error::Refused(format!("there is no policy `{name}`")))?;
        if self.settings.policies[index].mode() != Mode::Manual {
            return Err(Error::Refused(format!("the policy `{name}` is not a manual one")));
        }
        self.triggers[index].1.running = running;
        self.publish();
        Ok(())
    }

    /// Stops every application, for a daemon that ends.
    pub fn suspend(&self) {
        self.dispatcher.publish(0, std::iter::empty());
    }

    /// Sends packets to the other bank. [`Self::begin`] or [`Self::close`] must follow.
    pub fn turn(&mut self) -> Result<()> {
        let next = self.dispatcher.bank() ^ 1;
        self.banks.clear(next)?;
        self.dispatcher.use_bank(next);
        Ok(())
    }

    pub fn begin(&mut self, now: Moment, counters: Counters) {
        self.began = (now, counters);
    }

    /// Ends one interval and begins the next. `counters` only ever rise, so no packet can fall
    /// between two intervals.
    pub fn close(&mut self, now: Moment, counters: Counters) -> Result<Interval> {
        let (began, before) = std::mem::replace(&mut self.began, (now, counters));
        let bank = self.dispatcher.bank() ^ 1;
        let seconds = (now.nanoseconds.saturating_sub(began.nanoseconds) / 1000) as f64 / 1e6;
        let running = |(policy, (_, state)): (&Policy, &(u32, Trigger))| {
            state.running.then(|| policy.name.clone())
        };
        let mut interval = Interval {
            time: began.time,
            seconds,
            flows: self.banks.read(bank)?.estimate(),
            policies: self.policies().filter_map(running).collect(),
            apps: self.apps.iter().filter(|app| app.running).map(|app| app.name.clone()).collect(),
            ..Interval::between(&before, &counters)
        };
        // The few packets of a short last interval are no surge.
        let seconds = seconds.max(self.settings.interval);
        let datagrams_sent = now.datagrams_sent.saturating_sub(began.datagrams_sent);
        let period = Period { end: now, seconds, bank, datagrams_sent };
        for app in &mut self.apps {
            let mut findings = app.close(&period)?;
            findings.alerts.truncate(MAX_ALERTS);
            interval.alerts.append(&mut findings.alerts);
            interval.exports.extend(findings.export);
            if interval.talkers.is_empty() {
                interval.talkers = findings.talkers;
            }
            let figure = |count| (count > 0).then(|| (app.name.clone(), count));
            interval.overflow.extend(figure(findings.overflow));
            interval.blocked.extend(figure(findings.blocked));
        }
        self.mark_new(&mut interval.alerts, now);
        self.follow_conditions(&mut interval, period.seconds);
        Ok(interval)
    }

    fn mark_new(&mut self, alerts: &mut [Alert], now: Moment) {
        self.episodes.retain(|_, last| {
            now.nanoseconds.saturating_sub(*last)
                < EPISODE_NANOSECONDS.max((2.5e9 * self.settings.interval) as u64)
        });
        for alert in alerts {
            let key = (alert.kind.clone(), alert.target.clone(), alert.source.clone());
            alert.new = self.episodes.insert(key, now.nanoseconds).is_none();
            alert.time = now.time;
        }
    }

    fn follow_conditions(&mut self, interval: &mut Interval, seconds: f64) {
        for (policy, (_, trigger)) in self.settings.policies.iter().zip(&mut self.triggers) {
            let blocks =
                self.apps.iter().any(|app| app.blocks() && policy.apps.contains(&app.name));
            let before = trigger.running;
            trigger.step(policy, interval, seconds, blocks);
            if trigger.running != before {
                let news = if before { &mut interval.stopped } else { &mut interval.started };
                news.push(policy.name.clone());
            }
        }
        self.publish();
    }

    /// Whether a policy runs by its condition.
    pub fn is_triggered(&self) -> bool {
        self.policies().any(|(policy, (_, trigger))| trigger.running && policy.when.is_some())
    }

    /// Distinct flows since the maps were made.
    pub fn flows(&self) -> Result<u64> {
        Ok(self.banks.since_the_start()?.estimate())
    }

    /// Of the same flows.
    pub fn sketch(&self) -> Result<SharedSketch> {
        Ok(SharedSketch::new(&self.banks.since_the_start()?, &self.hash_key))
    }

    pub fn state(&self) -> State {
        let policies = self.policies().map(|(policy, (_, trigger))| PolicyState {
            policy: Policy { mode: Some(policy.mode()), ..policy.clone() },
            running: trigger.running,
        });
        State { policies: policies.collect(), apps: self.apps.iter().map(App::state).collect() }
    }

    /// The `most` heaviest lines of an application's table, as of the last interval.
    pub fn rows(&self, name: &str, most: usize) -> Result<Vec<Row>> {
        let app = self.apps.iter().find(|app| app.name == name);
        app.ok_or(Error::Refused(format!("no policy lists an application `{name}`")))?.rows(most)
    }
}
