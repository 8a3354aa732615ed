//! Pairs what shunt would have done with each frame with what Linux then sent.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::anatomy::{Anatomy, comparable};

/// Linux may queue a packet for so long, or behind so many others.
const PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE_IN_FRAMES: u64 = 5000;
/// A frame that is read so soon after another may have passed Linux before that was examined.
const MEANWHILE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, PartialEq)]
pub enum Prediction {
    /// The checksum counts unless a device is to finish it.
    Leaves {
        ifindex: u32,
        frame: Vec<u8>,
        has_checksum: bool,
    },
    Dropped,
    /// Whatever Linux sends of it is right.
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Case {
    pub ifindex: u32,
    pub frame: Vec<u8>,
    pub prediction: Prediction,
    /// The interface and the frame that Linux made of it, if that is not as predicted.
    pub sent: Option<(u32, Vec<u8>)>,
}

#[derive(Default)]
pub struct Matcher {
    /// By their place among all frames, with when they were read.
    open: BTreeMap<u64, (Instant, Case)>,
    by_identity: HashMap<Vec<u8>, Vec<u64>>,
    /// The latest arrivals, each with its place, when it was read, and its ends.
    flows: VecDeque<(u64, Instant, [Vec<u8>; 2])>,
    frames: u64,
    pub agreed: u64,
    pub disagreements: Vec<Case>,
}

/// What is not IP is only ever bridged, and so stays as it is behind its tags.
fn identity(frame: &[u8]) -> Vec<u8> {
    let addresses = || frame[..frame.len().min(12)].to_vec();
    Anatomy::of(frame).map_or_else(addresses, |anatomy| anatomy.identity(frame))
}

fn ends(frame: &[u8]) -> Option<[Vec<u8>; 2]> {
    Anatomy::of(frame).map(|anatomy| anatomy.ends(frame))
}

fn share_an_address(one: &[u8], other: &[u8]) -> bool {
    let (Some(first), Some(second)) = (Anatomy::of(one), Anatomy::of(other)) else { return true };
    first.addresses(one).iter().zip(second.addresses(other)).any(|(one, other)| *one == other)
}

impl Case {
    /// A tunnel's packet leaves as its inner one.
    fn identity(&self) -> Vec<u8> {
        match &self.prediction {
            Prediction::Leaves { frame, .. } => identity(frame),
            _ => identity(&self.frame),
        }
    }
}

impl Matcher {
    pub fn arrived(&mut self, case: Case, now: Instant) {
        self.frames += 1;
        if self.flows.len() as u64 == 2 * PATIENCE_IN_FRAMES {
            self.flows.pop_front();
        }
        self.flows.extend(ends(&case.frame).map(|ends| (self.frames, now, ends)));
        let alike = self.by_identity.entry(case.identity()).or_default();
        // A tunnel's packet arrives twice: on the port, and on the tunnel.
        let is_repeat = alike.last().is_some_and(|last| {
            let earlier = &self.open[last].1;
            earlier.frame.len() > case.frame.len() && earlier.prediction == case.prediction
        });
        if !is_repeat {
            alike.push(self.frames);
            self.open.insert(self.frames, (now, case));
        }
    }

    /// `is_port` is false for a device, such as a bridge, that hands the frame on to another.
    pub fn left(&mut self, ifindex: u32, frame: &[u8], has_checksum: bool, is_port: bool) {
        self.frames += 1;
        let (key, (bytes, checksum)) = (identity(frame), comparable(frame));
        let Some(alike) = self.by_identity.get(&key) else { return };
        let cases = || alike.iter().map(|place| (*place, &self.open[place].1));
        let is_predicted = |case: &Case| match &case.prediction {
            Prediction::Leaves { ifindex: egress, frame, has_checksum: is_final } => {
                let (expected, sum) = comparable(frame);
                (*egress, &expected) == (ifindex, &bytes)
                    && (sum == checksum || !(has_checksum && *is_final))
            }
            _ => false,
        };
        if let Some((place, _)) = cases().find(|(_, case)| is_predicted(case)) {
            self.agreed += 1;
            self.close(&key, place);
            return;
        }
        let related = || {
            cases().filter(|(_, case)| case.sent.is_none() && share_an_address(&case.frame, frame))
        };
        if !is_port || related().any(|(_, case)| case.prediction == Prediction::Unknown) {
            return;
        }
        // The predicted frame may still come.
        let place = related().next().map(|(place, _)| place);
        if let Some((_, case)) = place.and_then(|place| self.open.get_mut(&place)) {
            case.sent = Some((ifindex, frame.into()));
        }
    }

    fn close(&mut self, key: &[u8], place: u64) -> Option<Case> {
        let alike = self.by_identity.get_mut(key)?;
        alike.retain(|&other| other != place);
        if alike.is_empty() {
            self.by_identity.remove(key);
        }
        self.open.remove(&place).map(|(_, case)| case)
    }

    /// Judges the cases that have waited long enough. Every frame until `read_until` has been told.
    pub fn settle(&mut self, read_until: Instant) {
        while let Some((&place, &(read, ref case))) = self.open.first_key_value()
            && (read_until > read + PATIENCE || self.frames > place + PATIENCE_IN_FRAMES)
        {
            match self.close(&case.identity(), place) {
                Some(Case { prediction: Prediction::Unknown, .. }) | None => {}
                Some(Case { prediction: Prediction::Dropped, sent: None, .. }) => self.agreed += 1,
                Some(Case { prediction: Prediction::Leaves { frame, .. }, sent: None, .. })
                    if self.was_answered(&frame, place, read) => {}
                Some(case) => self.disagreements.push(case),
            }
        }
    }

    /// That may have opened the connection which Linux did not know yet when it dropped `frame`.
    fn was_answered(&self, frame: &[u8], place: u64, read: Instant) -> bool {
        let Some([from, to]) = ends(frame) else { return false };
        let later = self.flows.iter().skip_while(|flow| flow.0 <= place);
        later
            .take_while(|flow| flow.1 < read + MEANWHILE)
            .any(|(.., ends)| ends[0] == to && ends[1] == from)
    }

    /// After frames were lost, or the configuration has changed.
    pub fn forget_open_cases(&mut self) {
        self.open.clear();
        self.by_identity.clear();
    }
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;

    use super::*;

    fn datagram(source: u8, ttl: u8) -> Vec<u8> {
        let builder = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([source; 4], [11; 4], ttl);
        let mut frame = Vec::new();
        builder.udp(1, 2).write(&mut frame, b"payload").unwrap();
        frame
    }

    /// How many agree, and what Linux sent in each case that does not.
    fn judged(predictions: &[Prediction], sent: &[(u32, Vec<u8>)]) -> (u64, Vec<Option<u32>>) {
        let (mut matcher, now) = (Matcher::default(), Instant::now());
        for prediction in predictions.iter().cloned() {
            matcher
                .arrived(Case { ifindex: 1, frame: datagram(10, 9), prediction, sent: None }, now);
        }
        sent.iter().for_each(|(ifindex, frame)| matcher.left(*ifindex, frame, true, true));
        matcher.settle(now);
        assert_eq!(matcher.disagreements, []);
        matcher.settle(now + 2 * PATIENCE);
        assert!(matcher.open.is_empty() && matcher.by_identity.is_empty());
        let egress = |case: &Case| case.sent.as_ref().map(|sent| sent.0);
        (matcher.agreed, matcher.disagreements.iter().map(egress).collect())
    }

    #[test]
    fn each_prediction_meets_one_frame() {
        let right = datagram(10, 8);
        let leaves = Prediction::Leaves { ifindex: 2, frame: right.clone(), has_checksum: true };
        let (mut padded, mut wrong_sum) = (right.clone(), right.clone());
        padded.resize(60, 0);
        wrong_sum[40] ^= 1;
        use Prediction::{Dropped, Unknown};
        for (predictions, sent, agreed, disagreed) in [
            (vec![leaves.clone()], vec![(2, padded)], 1, vec![]),
            (vec![leaves.clone(); 2], vec![(2, right.clone())], 1, vec![None]),
            (vec![leaves.clone()], vec![(3, right.clone())], 0, vec![Some(3)]),
            (vec![leaves.clone()], vec![(2, wrong_sum)], 0, vec![Some(2)]),
            (vec![leaves.clone()], vec![(2, datagram(12, 8))], 0, vec![Some(2)]),
            (vec![Dropped], vec![], 1, vec![]),
            (vec![Dropped], vec![(2, right.clone())], 0, vec![Some(2)]),
            (vec![Dropped, leaves], vec![(2, right.clone())], 2, vec![]),
            (vec![Dropped, Unknown], vec![(2, right)], 1, vec![]),
        ] {
            assert_eq!(judged(&predictions, &sent), (agreed, disagreed), "{predictions:?}");
        }
    }
}
