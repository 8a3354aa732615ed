//! Sends back what it receives, until SIGINT or SIGTERM.
//!
//!     sudo target/release/examples/echo eth0 192.0.2.1:7

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io, thread};

use anyhow::{Result, bail};
use shunt_transport::{Device, Options, Socket, Stack};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

const BACKLOG: usize = 1024;

static IS_ENDING: AtomicBool = AtomicBool::new(false);

fn main() -> Result<()> {
    let [_, interface, address] = &Vec::from_iter(env::args())[..] else {
        bail!("usage: echo INTERFACE ADDRESS:PORT");
    };
    let address = address.parse()?;
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let (device, failure) = (&Device::open(interface, Options::default())?, &signals.handle());
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..device.queues()).map(|index| {
            scope.spawn(move || serve(device, index, address).inspect_err(|_| failure.close()))
        }));
        signals.forever().next();
        IS_ENDING.store(true, Ordering::SeqCst);
        device.wake();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a queue has panicked"))
    })
}

fn serve(device: &Device, index: u32, address: SocketAddr) -> Result<()> {
    let mut queue = device.queue(index)?;
    let listener = queue.listen(address, BACKLOG)?;
    eprintln!("queue {index} is listening");
    let mut chunk = [0; 16 << 10];
    while !IS_ENDING.load(Ordering::SeqCst) {
        queue.wait(None)?;
        while let Some(event) = queue.next_event() {
            if event.socket == listener {
                while queue.accept(listener).is_ok() {}
                continue;
            }
            match echo(&mut queue, event.socket, &mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // What was written is still delivered.
                _ => queue.close(event.socket)?,
            }
        }
    }
    Ok(())
}

/// Until the stream ends. It reads no more than it can write, so it keeps no state, and a client
/// that does not read is held back by its window.
fn echo(stack: &mut Stack, socket: Socket, chunk: &mut [u8]) -> io::Result<()> {
    loop {
        let room = stack.room(socket)?.min(chunk.len());
        if room == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        match stack.read(socket, &mut chunk[..room])? {
            0 => return Ok(()),
            count => stack.write(socket, &chunk[..count])?,
        };
    }
}
