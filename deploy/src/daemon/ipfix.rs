//! Sends accounting's records to their collectors, on a thread that the lease does not wait for.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};
use std::{io, thread};

use shunt_monitor::ipfix::{Export, Session};

const WAITING_EXPORTS: usize = 32;
/// A collector's socket holds about a hundred messages.
const BURST: usize = 16;
const PAUSE: Duration = Duration::from_millis(1);

pub struct Sender {
    queue: SyncSender<Option<Export>>,
    thread: Option<JoinHandle<()>>,
    failures: Arc<AtomicU64>,
}

impl Sender {
    pub fn start() -> io::Result<Self> {
        let (queue, exports) = sync_channel(WAITING_EXPORTS);
        let failures = Arc::new(AtomicU64::new(0));
        let counted = failures.clone();
        let thread = thread::Builder::new().spawn(move || {
            let mut sessions = BTreeMap::new();
            while let Ok(Some(export)) = exports.recv() {
                counted.fetch_add(send(&mut sessions, export).is_err().into(), Ordering::Relaxed);
            }
        })?;
        Ok(Self { queue, thread: Some(thread), failures })
    }

    pub fn send(&self, export: Export) {
        self.failures
            .fetch_add(self.queue.try_send(Some(export)).is_err().into(), Ordering::Relaxed);
    }

    /// How many exports have not gone out whole.
    pub fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }
}

impl Drop for Sender {
    /// Waits for what is queued.
    fn drop(&mut self) {
        let _ = self.queue.send(None);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn send(
    sessions: &mut BTreeMap<SocketAddr, (UdpSocket, Session)>,
    Export { collector, flows }: Export,
) -> io::Result<()> {
    let (socket, session) = match sessions.entry(collector) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(place) => {
            let any: IpAddr = if collector.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            place.insert((UdpSocket::bind((any, 0))?, Session::default()))
        }
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as u32;
    for burst in session.messages(flows, now).chunks(BURST) {
        burst.iter().try_for_each(|message| socket.send_to(message, collector).map(drop))?;
        thread::sleep(PAUSE);
    }
    Ok(())
}
