//! Keeps a rulebook in force. Each change is prepared, then written down, and then shown to packets.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;

use shunt_loader::Maps;

use crate::compile::{Interfaces, entries};
use crate::image::{Image, Ledger, Memory, Placement};
use crate::journal::{Journal, Line, Saved, Whereabouts};
use crate::kernel::Kernel;
use crate::language::{Command, Mistake};
use crate::rulebook::Held;
use crate::{Error, Links, Machine, Result, RuleFile, Rulebook, Settings, abi};

/// Slots for rules that come later, beside a quarter more than there are.
const SPARE_SLOTS: u32 = 1024;
/// An image is built anew once it has one removed rule for so many that are in force.
const RULES_FOR_A_REMOVED: usize = 8;

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Change {
    Command(String),
    Load(RuleFile),
}

/// Called with the rules as they are about to be, before any packet meets them.
type Notice<'a> = &'a mut dyn FnMut(&Rulebook) -> Result<()>;

pub struct Middlebox {
    pub(crate) book: Rulebook,
    pub(crate) settings: Settings,
    pub(crate) machine: Machine,
    journal: Journal,
    /// The hash of the settings' rule file, when that was last loaded.
    source: u64,
    /// `None` until there is a rule or an interface.
    pub(crate) kernel: Option<Kernel>,
    pub(crate) built: Option<Built>,
}

pub struct Built {
    pub image: Image,
    /// In the order of the rules.
    pub placements: Vec<Placement>,
    /// The interfaces that rules name, with the ifindexes that they were compiled for.
    named: Vec<(String, Option<u32>)>,
}

impl Built {
    fn place(&mut self, held: &Held, interfaces: &Interfaces) -> Result<Placement> {
        for name in held.rule.interfaces() {
            if self.named.iter().all(|(known, _)| known != name) {
                self.named.push((name.into(), interfaces.get(name).copied()));
            }
        }
        self.image.place(entries(&held.rule, interfaces).map_err(Error::Refused)?, held.name.slot)
    }

    fn activate(&mut self, placement: Placement, held: &Held) {
        self.image.activate(&placement, held.name);
        self.placements.push(placement);
    }
}

impl Middlebox {
    /// Without rules, until [`Self::restore`].
    pub fn new(settings: Settings, journal: Option<PathBuf>, machine: Machine) -> Self {
        let (book, journal) = (Rulebook::default(), Journal(journal));
        Self { book, settings, machine, journal, source: 0, kernel: None, built: None }
    }

    /// The rules that a daemon would start with. Changes nothing.
    pub fn foresee(&self, links: &Links) -> Result<Rulebook> {
        Ok(self.starting_point(links)?.book)
    }

    fn starting_point(&self, links: &Links) -> Result<Saved> {
        let mut saved = self.journal.read()?;
        if let Some(file) = &self.settings.file {
            let source = BuildHasherDefault::<DefaultHasher>::default().hash_one(&file.text) | 1;
            if source != saved.source {
                // At boot, a daemon that refused to start would leave every interface without rules.
                let links = Links { may_grow: true, ..links.clone() };
                (saved.book, saved.source) = (saved.book.loaded(file, &links)?, source);
            }
        }
        Ok(saved)
    }

    /// Puts in force what the last daemon left, or else the settings' rule file. A `rehearsal` gets
    /// maps of its own, and writes nothing down.
    pub fn restore(&mut self, links: &Links, rehearsal: bool) -> Result<()> {
        let Saved { book, mut whereabouts, source } = self.starting_point(links)?;
        if rehearsal {
            (self.journal, whereabouts, self.settings.connections.0) =
                (Journal(None), Whereabouts::default(), 1);
        }
        if book == Rulebook::default() && whereabouts == Whereabouts::default() {
            return Ok(());
        }
        self.kernel = Some(Kernel::open(&whereabouts, &self.settings, self.machine)?);
        self.source = source;
        let name = self.settings.file.as_ref().map(|file| file.name.clone()).unwrap_or_default();
        self.replace(book, &name, links, &mut |_| Ok(()))
    }

    pub fn book(&self) -> &Rulebook {
        &self.book
    }

    /// For the programs of enabled interfaces.
    pub fn maps(&self) -> Option<&Maps> {
        self.kernel.as_ref().map(|kernel| &kernel.maps)
    }

    /// After an error nothing has changed.
    pub fn change(&mut self, change: &Change, links: &Links, notice: Notice<'_>) -> Result<()> {
        let line = match change {
            Change::Load(file) => {
                return self.replace(self.book.loaded(file, links)?, &file.name, links, notice);
            }
            Change::Command(line) => line,
        };
        let command = line.parse()?;
        self.book.check(&command, line, links)?;
        if self.built.is_none() {
            self.rebuild(links)?;
        }
        match command {
            Command::Enable(name) => {
                self.journal.note(format_args!("enable {name}"))?;
                self.book.enabled.insert(name);
            }
            Command::Disable(name) => {
                self.journal.note(format_args!("disable {name}"))?;
                self.book.enabled.remove(&name);
            }
            Command::Add(rule) => {
                self.book.push(rule);
                let added = notice(&self.book).and_then(|()| self.add_last(links));
                added.inspect_err(|_| drop(self.book.remove(self.book.held.len() - 1)))?;
            }
            Command::Delete(number) => self.delete(number - 1, links, notice)?,
            Command::Flush => self.replace(self.book.emptied(), "", links, notice)?,
            _ => return Err(Mistake::of_line(line, "this command changes nothing").into()),
        }
        Ok(())
    }

    fn add_last(&mut self, links: &Links) -> Result<()> {
        let (Some(kernel), Some(built), Some(held)) =
            (&mut self.kernel, &mut self.built, self.book.held.last())
        else {
            return self.rebuild(links);
        };
        if held.rule.is_stateful {
            kernel.require_connections()?;
        }
        let placement = built
            .image
            .ledger()
            .has_slot(held.name.slot)
            .then(|| built.place(held, &links.ifindexes));
        match placement {
            Some(Ok(placement)) => {
                if placement.needs_more {
                    built.image.memory.wait_for_packets()?;
                }
                self.journal.note(Line(held))?;
                built.activate(placement, held);
                Ok(())
            }
            Some(Err(error)) if built.image.removed == 0 => Err(blame(error, held, "")),
            _ => self.rebuild(links),
        }
    }

    fn delete(&mut self, index: usize, links: &Links, notice: Notice<'_>) -> Result<()> {
        let held = self.book.remove(index);
        let noted = notice(&self.book)
            .and_then(|()| self.journal.note(format_args!("del {}", held.name.serial)));
        let Some(built) = self.built.as_mut().filter(|_| noted.is_ok()) else {
            self.book.put_back(index, held);
            return noted;
        };
        let placement = built.placements.remove(index);
        built.image.remove(&placement, held.name);
        if built.image.removed * RULES_FOR_A_REMOVED > self.book.held.len() {
            // The image in force is right as it is.
            drop(self.rebuild(links));
        }
        Ok(())
    }

    /// Follows the interfaces that rules name, when their ifindexes change.
    pub fn follow(&mut self, links: &Links) -> Result<()> {
        let mut named = self.built.iter().flat_map(|built| &built.named);
        let is_stale = named.any(|(name, ifindex)| links.ifindexes.get(name) != ifindex.as_ref());
        if is_stale { self.rebuild(links) } else { Ok(()) }
    }

    /// To be called every second.
    pub fn sweep(&self) -> Result<()> {
        self.kernel.as_ref().map_or(Ok(()), Kernel::sweep)
    }

    /// For those that a NIC has counted.
    pub fn add_hits(&self, name: abi::rule_name, hits: u64) {
        if let Some(ledger) = self
            .built
            .as_ref()
            .map(|built| built.image.ledger())
            .filter(|ledger| ledger.holds(name))
        {
            ledger.add_hits(name.slot, hits);
        }
    }

    fn replace(
        &mut self,
        book: Rulebook,
        file: &str,
        links: &Links,
        notice: Notice<'_>,
    ) -> Result<()> {
        let former = std::mem::replace(&mut self.book, book);
        let replaced = notice(&self.book).and_then(|()| self.build(file, links));
        replaced.inspect_err(|_| self.book = former)
    }

    fn rebuild(&mut self, links: &Links) -> Result<()> {
        self.build("", links)
    }

    fn build(&mut self, file: &str, links: &Links) -> Result<()> {
        let kernel = match self.kernel.take() {
            Some(kernel) => kernel,
            None => Kernel::open(&Whereabouts::default(), &self.settings, self.machine)?,
        };
        let (kernel, book) = (self.kernel.insert(kernel), &self.book);
        let former = Memory::find(&kernel.maps, kernel.bank())?;
        let memory = Memory::new(&kernel.maps, former.bank ^ abi::BOX_BANK_PAGES)?;
        let image = Image::new(
            memory,
            &former,
            book.slots + book.slots / 4 + SPARE_SLOTS,
            self.machine.cpus,
        )?;
        let mut built =
            Built { image, placements: Vec::with_capacity(book.held.len()), named: Vec::new() };
        let mut prepare = || {
            for held in &book.held {
                let placement = built
                    .place(held, &links.ifindexes)
                    .map_err(|error| blame(error, held, file))?;
                built.activate(placement, held);
            }
            if book.rules().any(|rule| rule.is_stateful) {
                kernel.require_connections()?;
            }
            self.journal.write(book, &kernel.whereabouts, self.source)
        };
        prepare().inspect_err(|_| drop(built.image.memory.free()))?;
        kernel.follow(&self.settings, self.machine.hz);
        kernel.turn_to(built.image.memory.bank);

        // The new image is in force, and the next build frees whatever is left of the old one.
        if former.wait_for_packets().is_ok() {
            let (old, new) = (Ledger::of(&former), built.image.ledger());
            book.held.iter().for_each(|held| new.add_hits(held.name.slot, old.hits(held.name)));
            drop(former.free());
        }
        self.built = Some(built);
        Ok(())
    }
}

/// Shows the rule that went past a limit.
fn blame(error: Error, held: &Held, file: &str) -> Error {
    let Error::Refused(problem) = error else { return error };
    let mistake = Mistake::of_line(&held.rule.to_string(), problem);
    if file.is_empty() || held.line == 0 { mistake } else { mistake.at(file, held.line) }.into()
}
