//! A server whose answer to `/N` tells of the primes below N.

use anyhow::Result;
use clap::Args;
use shunt_http::{Handler, Limits, Micros, Request, Response, Server, Status};
use shunt_transport::{Device, Options};

use super::link::SERVICE;
use crate::interrupt;

const LARGEST_BOUND: usize = 10_000_000;
const BACKLOG: usize = 4096;
/// A signal does not end a wait that never sleeps.
const LONGEST_WAIT: Micros = 1_000_000;

#[derive(Args)]
pub struct Settings {
    device: String,
    #[arg(long)]
    busy_poll: bool,
}

pub fn describe(primes: impl Iterator<Item = usize>) -> String {
    let (count, sum) = primes.fold((0, 0), |(count, sum), prime| (count + 1, sum + prime));
    format!("{count} primes, whose sum is {sum}\n")
}

struct Sieve(Vec<bool>);

impl Handler for Sieve {
    fn respond(&mut self, request: &Request<'_>, _: Micros) -> Response {
        let bound = request.target.strip_prefix('/').and_then(|bound| bound.parse().ok());
        let Some(bound) = bound.filter(|&bound| bound <= LARGEST_BOUND) else {
            return Response::status(Status::NotFound);
        };
        let is_prime = &mut self.0;
        is_prime.clear();
        is_prime.resize(bound, true);
        for factor in 2..=usize::isqrt(bound) {
            if is_prime[factor] {
                (factor * factor..bound).step_by(factor).for_each(|at| is_prime[at] = false);
            }
        }
        Response::text(describe((2..bound).filter(|&number| is_prime[number])))
    }
}

pub fn serve(settings: &Settings) -> Result<()> {
    let options = Options { busy_poll: settings.busy_poll, ..Default::default() };
    let device = Device::open(&settings.device, options)?;
    let mut queue = device.queue(0)?;
    let listener = queue.listen(SERVICE.into(), BACKLOG)?;
    let mut server = Server::new(listener, Sieve(Vec::new()), Limits::default());
    loop {
        let latest = queue.now() + LONGEST_WAIT;
        let until = server.turn(&mut queue).map_or(latest, |until| until.min(latest));
        queue.wait(Some(until))?;
        // A sleep of no time makes no system call.
        interrupt::sleep(std::time::Duration::ZERO)?;
    }
}
