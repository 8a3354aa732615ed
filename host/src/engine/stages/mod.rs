//! The engine's care of custom stages: it adds and removes them whole, or not at all.

mod runs;

use std::sync::Arc;

use shunt_p4::{Language, TableChange, TableListing};

use super::Engine;
use crate::graph::{Staging, Wishes};
use crate::introspect::Depth;
use crate::stages::{
    Custom, MAX_STAGES, NewStage, Record, Resident, StageCounter, StageReport, Store, refusal,
};
use crate::{Error, Graph, Options, Plan, Result};

/// Those that a daemon would start with. Needs no kernel.
pub(super) fn foresee(options: &Options) -> Result<Staging> {
    let records = Store(options.stage_file.clone()).starting_point(&options.stages)?;
    let read = |(record, _): &(Record, _)| Custom::read(&record.stage, record.bit).map(Arc::new);
    let stages = records.iter().map(read).collect::<Result<_>>()?;
    Ok(Staging { stages, interfaces: options.interfaces.clone() })
}

impl Engine {
    /// Returns once packets meet it. If it is refused, nothing has changed.
    pub fn add_stage(&mut self, stage: NewStage) -> Result<StageReport> {
        let name = stage.name.clone();
        let known = self.find_stage(&name).ok();
        if known.is_some() && !stage.replace {
            let problem = format!("there is a stage {name} already");
            return Err(Error::remediable(problem, "--replace, or --name with another name"));
        }
        if known.is_none() && self.stages.len() == MAX_STAGES {
            let problem = format!("there are {MAX_STAGES} stages already, which is the most");
            return Err(Error::remediable(problem, "shunt stage remove NAME"));
        }
        self.catch_up(Depth::Poll)?;
        stage.devices.iter().try_for_each(|device| self.graph.position(device).map(drop))?;

        let bits = Vec::from_iter(self.stages.iter().map(|other| other.custom.slot.bit));
        let mut record = Record::new(stage, &bits);
        let mut former = known.map(|index| self.stages[index].record());
        if let Some(former) = &mut former {
            // Its maps are in use until the programs have been exchanged.
            former.maps.clear();
            record.bit = former.bit;
        }
        let new = Resident::load(record, former.as_ref())?;
        new.settle()?;
        let (before, mut after) = (self.stages.clone(), self.stages.clone());
        let index = known.unwrap_or(after.len());
        after.splice(index..index + usize::from(known.is_some()), [new.clone()]);

        self.pipeline.use_stages(before.iter().chain([&new]));
        if let Err(error) =
            self.rehearse(&after, &new.custom).and_then(|()| self.save_stages(&after))
        {
            self.pipeline.use_stages(&before);
            return Err(error);
        }
        self.newcomer = Some(new.custom);
        let exchanged = self.exchange_stages(after).and_then(|()| self.require_newcomer());
        self.newcomer = None;
        if let Err(error) = exchanged {
            self.save_stages(&before).and(self.exchange_stages(before))?;
            return Err(error);
        }
        Ok(self.report(&self.stages[index]))
    }

    pub fn remove_stage(&mut self, name: &str) -> Result<()> {
        let mut others = self.stages.clone();
        others.remove(self.find_stage(name)?);
        self.save_stages(&others)?;
        self.exchange_stages(others)
    }

    pub fn list_stages(&self) -> Vec<StageReport> {
        self.stages.iter().map(|stage| self.report(stage)).collect()
    }

    /// If one is refused, none is made. Packets may meet some of them before the others.
    pub fn change_tables(&mut self, name: &str, changes: &[TableChange]) -> Result<()> {
        let index = self.find_stage(name)?;
        let before = self.stages[index].contents.clone();
        let after = self.stages[index].changed(changes)?;
        let mut put = |contents| {
            self.stages[index].fill(contents)?;
            self.pipeline.copy_to_cards(|stage| stage.name == name)?;
            self.save_stages(&self.stages)
        };
        put(after).inspect_err(|_| drop(put(before)))
    }

    pub fn list_tables(&self, name: &str, table: Option<&str>) -> Result<Vec<TableListing>> {
        let stage = &self.stages[self.find_stage(name)?];
        Ok(stage.schema()?.list(&stage.contents, table)?)
    }

    /// The cells that are not 0, of one stage or of all.
    pub fn stage_counters(&mut self, name: Option<&str>) -> Result<Vec<StageCounter>> {
        let chosen = name.map(|name| self.find_stage(name)).transpose()?;
        let of_cards = self.pipeline.stage_counts_of_cards();
        let mut all = Vec::new();
        for stage in chosen.map_or(&self.stages[..], |index| &self.stages[index..=index]) {
            for (counter, map) in stage.custom.counters() {
                let mut counts = stage.maps.raw(&map)?.counts()?;
                for ((serial, its_map, index), count) in of_cards {
                    if (*serial, its_map) == (stage.custom.slot.serial, &map) {
                        *counts.entry(*index).or_default() += count;
                    }
                }
                all.extend(counts.into_iter().map(|(index, packets)| StageCounter {
                    stage: stage.custom.name.clone(),
                    counter: counter.clone(),
                    index,
                    packets,
                }));
            }
        }
        Ok(all)
    }

    /// Takes up what the last daemon left, and the configuration's stages. An interface that one
    /// names may come later: at boot a daemon that refused to start would enforce nothing.
    pub(super) fn restore_stages(&mut self) -> Result<()> {
        for (record, mut former) in self.store.starting_point(&self.options.stages)? {
            // A rehearsal must not fill the tables that packets meet.
            if let Some(former) = former.as_mut().filter(|_| self.options.is_rehearsal) {
                former.maps.clear();
            }
            self.stages.push(Resident::load(record, former.as_ref())?);
        }
        if self.options.is_rehearsal {
            self.store = Store(None);
            self.take_over_stages()?;
        }
        self.pipeline.use_stages(&self.stages);
        self.wishes.staging = self.staging(&self.stages);
        self.unsettled = !self.stages.is_empty() || self.unsettled;
        if self.unsettled { self.catch_up(Depth::Poll).map(drop) } else { Ok(()) }
    }

    /// Kept maps are in use, so this waits until the daemon is sure to start.
    pub(super) fn take_over_stages(&self) -> Result<()> {
        self.save_stages(&self.stages)?;
        self.stages.iter().try_for_each(Resident::settle)
    }

    /// A driver's or a card's refusal shows only while attaching, and must stop that before a port
    /// gets a program with neither the old stage nor the new.
    pub(super) fn require_newcomer(&self) -> Result<()> {
        self.newcomer.iter().try_for_each(|new| runs::require(new, &self.graph, &self.plan))
    }

    fn save_stages(&self, stages: &[Resident]) -> Result<()> {
        self.store.write(stages.iter().map(Resident::record).collect())
    }

    /// Plans with `stages`, and has the verifier judge the programs that would be attached.
    fn rehearse(&mut self, stages: &[Resident], new: &Custom) -> Result<()> {
        let wishes = Wishes { staging: self.staging(stages), ..self.wishes.clone() };
        let graph = Graph::rebuild(&self.watcher.snapshot, Some(&self.graph), &wishes);
        let plan = Plan::build(&graph, &self.options, self.pipeline.card_refusals());
        runs::require(new, &graph, &plan)?;
        let what = format!("the pipeline with stage {}", new.name);
        self.pipeline.try_stages(&graph, &plan).map_err(|error| refusal(&what, error))
    }

    fn exchange_stages(&mut self, stages: Vec<Resident>) -> Result<()> {
        self.pipeline.use_stages(self.stages.iter().chain(&stages));
        (self.wishes.staging, self.unsettled) = (self.staging(&stages), true);
        self.stages = stages;
        self.sync()?;
        self.pipeline.use_stages(&self.stages);
        Ok(())
    }

    fn staging(&self, stages: &[Resident]) -> Staging {
        Staging {
            stages: stages.iter().map(|stage| stage.custom.clone()).collect(),
            interfaces: self.options.interfaces.clone(),
        }
    }

    fn find_stage(&self, name: &str) -> Result<usize> {
        let names = Vec::from_iter(self.stages.iter().map(|stage| stage.custom.name.as_str()));
        names.iter().position(|&known| known == name).ok_or_else(|| {
            let remedy = match names.is_empty() {
                true => "shunt stage add FILE".into(),
                false => format!("one of {}", names.join(", ")),
            };
            Error::remediable(format!("there is no stage {name:?}"), remedy)
        })
    }

    fn report(&self, stage: &Resident) -> StageReport {
        let custom = &stage.custom;
        let runs = runs::of(custom, &self.graph, &self.plan);
        let ports = self.graph.ports.iter().zip(&self.plan.interfaces);
        let ports = ports.filter(|(_, plan)| runs.iter().any(|run| run.interface == plan.name));
        let crowded = ports.filter_map(|(port, plan)| {
            let why = self.pipeline.why_crowded(&self.graph, port, plan)?;
            Some(format!("nothing is accelerated on {}, since {why}", plan.name))
        });
        let warnings = stage.warnings.iter().cloned().chain(runs::warnings(
            custom,
            &runs,
            &self.graph,
            &self.plan,
        ));
        StageReport {
            name: custom.name.clone(),
            language: if custom.schema.is_some() { Language::P4 } else { Language::C },
            at: custom.at,
            devices: custom.devices.clone(),
            place: custom.place,
            maps: stage.map_ids().clone(),
            warnings: warnings.chain(custom.warnings()).chain(crowded).collect(),
            runs,
        }
    }
}
