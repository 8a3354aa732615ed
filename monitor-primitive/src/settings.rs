//! What the operator asks of the monitor.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::apps::{AppSettings, Kind};
use crate::policy::{Mode, Policy};
use crate::tables::{self, MAX_ENTRIES, Tables};
use crate::{Telemetry, abi};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// False leaves out the counters and the sketch too.
    pub enabled: bool,
    /// In seconds.
    pub interval: f64,
    /// Interfaces whose frames are looked at and then dropped.
    pub mirror: Vec<String>,
    pub telemetry: Telemetry,
    /// A program and its arguments.
    pub alert_hook: Vec<String>,
    pub apps: BTreeMap<String, AppSettings>,
    #[serde(rename = "policy")]
    pub policies: Vec<Policy>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            interval: 1.0,
            mirror: Vec::new(),
            telemetry: Telemetry::default(),
            alert_hook: Vec::new(),
            apps: BTreeMap::new(),
            policies: Policy::defaults(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
pub struct Mistake {
    pub place: Place,
    pub problem: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    Key(&'static str),
    App(String),
    /// By its index, with the key at fault.
    Policy(usize, &'static str),
}

impl Settings {
    /// Counters and the sketch, and nothing more.
    pub fn metrics_only() -> Self {
        Self { policies: Vec::new(), ..Self::default() }
    }

    pub fn check(&self) -> Result<(), Mistake> {
        let refuse =
            |key, problem: &str| Err(Mistake { place: Place::Key(key), problem: problem.into() });
        if !(0.1..=3600.0).contains(&self.interval) {
            return refuse("interval", "the interval must be from 0.1 to 3600 seconds");
        }
        if !self.enabled && (!self.mirror.is_empty() || self.telemetry.filter().is_some()) {
            return refuse("enabled", "mirror ports and telemetry need the monitor enabled");
        }
        for (name, app) in &self.apps {
            check_name(name).and_then(|()| app.check(name)).map_err(|problem| Mistake {
                place: Place::App(name.clone()),
                problem: format!("application `{name}`: {problem}"),
            })?;
        }
        for index in 0..self.policies.len() {
            self.check_policy(index)
                .map_err(|(key, problem)| self.mistake(index, key, &problem))?;
        }
        self.app_order()?;
        let policies: Vec<_> = self.policies.iter().map(|policy| (policy, 1)).collect();
        self.tables(&policies, &Tables::default()).map(drop)
    }

    fn mistake(&self, index: usize, key: &'static str, problem: &str) -> Mistake {
        let problem = format!("policy `{}`: {problem}", self.policies[index].name);
        Mistake { place: Place::Policy(index, key), problem }
    }

    fn check_policy(&self, index: usize) -> Result<(), (&'static str, String)> {
        let policy = &self.policies[index];
        check_name(&policy.name).map_err(|problem| ("name", problem))?;
        if let Some(unknown) = policy.apps.iter().find(|name| self.app(name).is_none()) {
            let built_in = Kind::BUILT_IN.map(Kind::name).into_iter();
            let mut known: Vec<_> = built_in.chain(self.apps.keys().map(String::as_str)).collect();
            known.sort_unstable();
            known.dedup();
            let known = known.join(", ");
            return Err(("apps", format!("there is no application `{unknown}`, only {known}")));
        }
        let has_condition = policy.mode() == Mode::When;
        let (key, problem) = if self.policies[..index].iter().any(|p| p.name == policy.name) {
            ("name", "an earlier policy has that name")
        } else if index >= abi::MAX_POLICIES as usize {
            return Err(("name", format!("there can be {} policies at most", abi::MAX_POLICIES)));
        } else if policy.apps.is_empty() {
            ("apps", "it lists no application")
        } else if has_condition != policy.when.is_some() {
            ("mode", "the mode `when` needs a condition, and the others take none")
        } else if policy.hold.is_some() && !has_condition {
            ("hold", "a hold time needs a condition")
        } else if !(0.0..=86400.0).contains(&policy.hold_seconds()) {
            ("hold", "the hold time must be from 0 to 86400 seconds")
        } else {
            return Ok(());
        };
        Err((key, problem.into()))
    }

    /// The built-in applications need no entry.
    pub fn app(&self, name: &str) -> Option<AppSettings> {
        self.apps.get(name).cloned().or(Kind::named(name).map(|_| AppSettings::default()))
    }

    /// The applications in use, in an order that agrees with every policy's list.
    pub(crate) fn app_order(&self) -> Result<Vec<&str>, Mistake> {
        let mut order: Vec<&str> = Vec::new();
        loop {
            let waiting = |policy: &'_ Policy| {
                policy.apps.iter().position(|name| !order.contains(&name.as_str()))
            };
            let rests = self.policies.iter().enumerate();
            let rests: Vec<(usize, &[String])> =
                rests.filter_map(|(index, p)| Some((index, &p.apps[waiting(p)?..]))).collect();
            let must_wait = |name: &String| {
                rests.iter().any(|(_, rest)| rest[0] != *name && rest.contains(name))
            };
            let Some(&(last, _)) = rests.last() else { return Ok(order) };
            let problem = match rests.iter().map(|(_, rest)| &rest[0]).find(|name| !must_wait(name))
            {
                None => "it lists applications in another order than an earlier policy".into(),
                Some(_) if order.len() == abi::MAX_APPS as usize => {
                    format!("there can be {} applications in use at most", abi::MAX_APPS)
                }
                Some(next) => {
                    order.push(next);
                    continue;
                }
            };
            return Err(self.mistake(last, "apps", &problem));
        }
    }

    /// `policies` are these settings' own, each with its bit.
    pub(crate) fn tables(
        &self,
        policies: &[(&Policy, u32)],
        former: &Tables,
    ) -> Result<Tables, Mistake> {
        Tables::build(policies, former).map_err(|index| {
            let problem = format!(
                "all selections together may have {MAX_ENTRIES} entries, in {} combinations of \
                 fields and prefix lengths",
                abi::MAX_TABLES
            );
            self.mistake(index, "select", &problem)
        })
    }

    pub fn nic_tables(&self) -> shunt_nic::Tables {
        tables::for_nic(&self.policies)
    }
}

fn check_name(name: &str) -> Result<(), String> {
    let is_good = !name.contains(char::is_control) && (1..=64).contains(&name.chars().count());
    is_good.then_some(()).ok_or("a name is 1 to 64 printable characters".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(lists: &[&str]) -> Result<String, Place> {
        let policy = |list: &&str| Policy {
            apps: list.split(' ').map(String::from).collect(),
            ..Policy::defaults().swap_remove(0)
        };
        let settings =
            Settings { policies: lists.iter().map(policy).collect(), ..Default::default() };
        settings.app_order().map(|order| order.join(" ")).map_err(|mistake| mistake.place)
    }

    #[test]
    fn applications_run_in_an_order_that_suits_every_policy() {
        assert_eq!(order(&["b", "a b", "c c a"]), Ok("c a b".into()));
        assert_eq!(order(&["a b", "c", "b a"]), Err(Place::Policy(2, "apps")));
    }
}
