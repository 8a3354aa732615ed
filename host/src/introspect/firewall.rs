//! Reads netfilter as a whole, together with the generation that the reading is good for.

use super::legacy_iptables::LegacyIptables;
use super::nftables::Nftables;
use super::survey::{self, Surveyor};
use crate::error::Doing;
use crate::snapshot::{Chain, Firewall};
use crate::{PerFamily, Result, abi};

const TRIES: usize = 5;

pub struct FirewallReader {
    nftables: Option<Nftables>,
    legacy: LegacyIptables,
    nftables_chains: Vec<Chain>,
    legacy_chains: Vec<Chain>,
    /// What the guard reads in the kernel for as long as `nftables_chains` is right.
    pub generation: u32,
}

impl FirewallReader {
    pub fn open() -> Result<Self> {
        Ok(Self {
            nftables: Nftables::open().doing("ask for nftables")?,
            legacy: LegacyIptables::default(),
            nftables_chains: Vec::new(),
            legacy_chains: Vec::new(),
            generation: 0,
        })
    }

    pub fn poll_legacy(&mut self, forced: bool) -> Result<()> {
        self.legacy_chains = self.legacy.active_chains(forced).doing("read legacy iptables")?;
        Ok(())
    }

    /// Reads nftables again if it was `announced` to have changed, or `survey` shows that it has.
    pub fn read(
        &mut self,
        surveyor: &Surveyor,
        survey: &abi::survey,
        known: &Firewall,
        announced: bool,
    ) -> Result<Firewall> {
        let hooks_in = |survey| PerFamily::from_fn(|family| survey::hook_functions(survey, family));
        let mut hooks = hooks_in(survey);
        let mut incomplete = false;
        if announced
            || known.incomplete
            || survey.generation != self.generation
            || hooks != known.hooks
        {
            let attempts = (0..TRIES).map(|_| self.read_nftables(surveyor).transpose());
            match attempts.flatten().next().transpose()? {
                Some(survey) => {
                    self.generation = survey.generation;
                    hooks = PerFamily::from_fn(|family| survey::hook_functions(&survey, family));
                }
                None => incomplete = true,
            }
        }
        let chains = [&self.nftables_chains[..], &self.legacy_chains].concat();
        Ok(Firewall { chains, hooks, incomplete })
    }

    /// Returns a survey from the same generation, or `None` if the rules changed meanwhile.
    fn read_nftables(&mut self, surveyor: &Surveyor) -> Result<Option<abi::survey>> {
        const ACTION: &str = "read nftables";
        let Some(nftables) = &mut self.nftables else { return surveyor.namespace().map(Some) };
        let generation = nftables.generation().doing(ACTION)?;
        nftables.wait_for_commits().doing(ACTION)?;
        let survey = surveyor.namespace()?;

        // Twice, since a transaction that is later aborted can make a table look dormant.
        let mut read =
            || nftables.active_chains().and_then(|c| nftables.wait_for_commits().map(|()| c));
        let chains = match read().and_then(|first| Ok((read()? == first).then_some(first))) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => None,
            other => other.doing(ACTION)?,
        };
        let unchanged = nftables.generation().doing(ACTION)? == generation;
        Ok(chains.filter(|_| unchanged).map(|chains| {
            self.nftables_chains = chains;
            survey
        }))
    }
}
