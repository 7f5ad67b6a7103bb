//! A fault as `--fault` describes it: `NAME[,key=value...]`.

mod calls;
mod parse;

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use strum::{EnumString, IntoStaticStr, VariantNames};
use verbatim_proto::Status;

pub use self::calls::CALLS;
pub use self::parse::{Mistake, parse_list};

/// What stands between faults in one text, such as the environment variable.
pub const SEPARATOR: &str = ";";

/// The most faults that are set at once.
pub const FAULTS_MOST: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    Drop,
    Duplicate,
    Reorder,
    Corrupt,
    Truncate,
    Delay,
    Partition,
    Hold,
    LoseDoorbell,
    LoseInterrupt,
    LoseCompletion,
    PortDown,
    RemoveDevice,
    Reject,
    Fail,
    FailCompletion,
}

impl Kind {
    /// Whether it picks among packets.
    pub fn is_for_packets(self) -> bool {
        self as u8 <= Self::Hold as u8
    }

    fn keys(self) -> Vec<&'static str> {
        let (own, packets): (&[_], &[_]) = match self {
            Self::PortDown => return vec!["after", "for"],
            Self::RemoveDevice => return vec!["after"],
            Self::LoseDoorbell | Self::LoseInterrupt | Self::LoseCompletion => (&["qp"], &[]),
            Self::Reject => (&["reason", "data", "peer"], &[]),
            Self::Fail => (&["call", "errno"], &[]),
            Self::FailCompletion => (&["status", "qp", "packet", "peer"], &[]),
            Self::Delay | Self::Reorder => (&["time"], &["qp", "packet", "peer", "direction"]),
            _ => (&[], &["qp", "packet", "peer", "direction"]),
        };
        [own, &["rate", "nth", "after", "for"], packets].concat()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Direction {
    Out,
    In,
    Both,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpChoice {
    /// Queue pair 1, which carries the connection manager's datagrams.
    Gsi,
    /// Any of the program's.
    Data,
    Number(u32),
}

/// The values of `packet=`. Each also stands for those that extend it after a dot.
pub const PACKETS: &[&str] = &[
    "send",
    "write",
    "read",
    "read.request",
    "read.response",
    "atomic",
    "atomic.request",
    "atomic.response",
    "flush",
    "ack",
    "nak",
    "cnp",
    "cm",
    "cm.req",
    "cm.mra",
    "cm.rej",
    "cm.rep",
    "cm.rtu",
    "cm.dreq",
    "cm.drep",
    "cm.sidr_req",
    "cm.sidr_rep",
];

/// Which occasions a fault fires on. All of the fields must agree.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    pub rate: f64,
    /// Counts from 1, among the occasions that all but `rate` select.
    pub nth: RangeInclusive<u64>,
    pub after: Duration,
    pub lasts: Option<Duration>,
    pub qp: Option<QpChoice>,
    pub packet: Option<&'static str>,
    pub peer: Option<IpAddr>,
    pub call: Option<&'static str>,
    pub direction: Direction,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// As it was written, less any spaces.
    pub text: String,
    pub kind: Kind,
    pub selector: Selector,
    /// How long a packet is delayed, or at most waits to be overtaken.
    pub time: Duration,
    pub reason: u16,
    pub data: Vec<u8>,
    pub errno: i32,
    pub status: Status,
}

impl Fault {
    /// Whether `name` is this fault's name or its whole text.
    pub fn is_called(&self, name: &str) -> bool {
        self.text == name || <&str>::from(self.kind) == name
    }
}
