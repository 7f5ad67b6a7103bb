//! Reading a fault's text.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use nix::errno::Errno;
use strum::{VariantArray, VariantNames};
use verbatim_proto::Status;

use super::{CALLS, Direction, Fault, Kind, PACKETS, QpChoice, SEPARATOR, Selector};
use crate::spelling::unknown;

/// The room for private data in a rejection.
const DATA_MOST: usize = 148;

/// The reason that `rdma_reject` gives.
const CONSUMER_DEFINED: u16 = 28;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("column {column}: {problem}")]
pub struct Mistake {
    /// In characters, from 1.
    pub column: usize,
    pub problem: String,
}

/// A problem, with the part of the text that has it.
type Placed<'a> = (&'a str, String);

/// Reads one fault, or several with [`SEPARATOR`] between them.
pub fn parse_list(text: &str) -> Result<Vec<Fault>, Mistake> {
    let mistake = |(part, problem): Placed<'_>| {
        let offset = part.as_ptr().addr() - text.as_ptr().addr();
        Mistake { column: text[..offset].chars().count() + 1, problem }
    };
    let specs = text.split(SEPARATOR).enumerate();
    let specs = specs.filter(|(index, spec)| *index == 0 || !spec.trim().is_empty());
    specs.map(|(_, spec)| spec).map(|spec| parse(spec).map_err(mistake)).collect()
}

fn parse(spec: &str) -> Result<Fault, Placed<'_>> {
    let mut parts = spec.split(',').map(str::trim);
    let name = parts.next().unwrap_or(spec);
    let kind: Kind = word(name, "a fault").map_err(|problem| (name, problem))?;
    let (mut fault, mut given) = (Fault::plain(kind), Vec::new());
    for part in parts.filter(|part| !part.is_empty()) {
        let (key, value) = part.split_once('=').unwrap_or(part.split_at(part.len()));
        let (key, value) = (key.trim(), value.trim());
        one_of(key, &format!("a key of {name}"), &kind.keys()).map_err(|problem| (key, problem))?;
        if given.contains(&key) {
            return Err((key, format!("{key} is given twice; repeat --fault for a second fault")));
        }
        if value.is_empty() && key != "data" {
            return Err((key, format!("{key} has no value; write {key}=VALUE")));
        }
        fault.set(key, value).map_err(|problem| (value, problem))?;
        fault.text += &format!(",{key}={value}");
        given.push(key);
    }
    if fault.selector.peer.is_some() && !given.contains(&"direction") {
        fault.selector.direction = Direction::Both;
    }
    match kind {
        Kind::Fail if !given.contains(&"call") => {
            Err((name, "fail needs a call, as in fail,call=ibv_reg_mr".into()))
        }
        Kind::Delay if !given.contains(&"time") => {
            Err((name, "delay needs a time, as in delay,time=2ms".into()))
        }
        _ => Ok(fault),
    }
}

impl Fault {
    fn plain(kind: Kind) -> Self {
        let selector = Selector {
            rate: 1.0,
            nth: 1..=u64::MAX,
            after: Duration::ZERO,
            lasts: None,
            qp: None,
            packet: None,
            peer: None,
            call: None,
            direction: if kind == Kind::Partition { Direction::Both } else { Direction::Out },
        };
        Self {
            text: <&str>::from(kind).into(),
            kind,
            selector,
            time: Duration::from_millis(1),
            reason: CONSUMER_DEFINED,
            data: Vec::new(),
            errno: Errno::ENOMEM as i32,
            status: Status::General,
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let (selector, is_not) = (&mut self.selector, |what| format!("{value:?} is not {what}"));
        match key {
            "rate" => {
                let what = "a rate; use 0 to 1, or a percentage";
                selector.rate = rate(value).ok_or_else(|| is_not(what))?;
            }
            "nth" => {
                let what = "a place in a count from 1; use one such as 3, 3-5 or 3-";
                selector.nth = places(value).ok_or_else(|| is_not(what))?;
            }
            "after" => selector.after = time(value)?,
            "for" => selector.lasts = Some(time(value)?),
            "qp" => selector.qp = Some(queue_pair(value)?),
            "packet" if self.kind == Kind::FailCompletion => {
                let requests = ["send", "write", "read", "atomic", "flush"];
                selector.packet = Some(one_of(value, "a kind of request", &requests)?);
            }
            "packet" => selector.packet = Some(one_of(value, "a kind of packet", PACKETS)?),
            "peer" => {
                let address = value.parse::<IpAddr>().map_err(|_| is_not("an IP address"))?;
                selector.peer = Some(address.to_canonical());
            }
            "direction" => selector.direction = word(value, "a direction")?,
            "call" => selector.call = Some(one_of(value, "a call that can be failed", CALLS)?),
            "time" => self.time = time(value)?,
            "reason" => self.reason = value.parse().map_err(|_| is_not("from 0 to 65535"))?,
            "data" => self.data = private_data(value)?,
            "errno" => self.errno = errno(value)?,
            _ => self.status = status(value)?,
        }
        Ok(())
    }
}

fn one_of(typed: &str, what: &str, words: &[&'static str]) -> Result<&'static str, String> {
    let found = words.iter().copied().find(|word| *word == typed);
    found.ok_or_else(|| unknown(typed, what, words.iter().copied()))
}

fn word<T: FromStr + VariantNames>(typed: &str, what: &str) -> Result<T, String> {
    typed.parse().map_err(|_| unknown(typed, what, T::VARIANTS.iter().copied()))
}

fn rate(text: &str) -> Option<f64> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    Some(number.parse::<f64>().ok()? / whole).filter(|rate| (0.0..=1.0).contains(rate))
}

fn places(text: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let last = if last.is_empty() { u64::MAX } else { last.parse().ok()? };
    Some(first.parse().ok()?..=last).filter(|range| *range.start() > 0 && !range.is_empty())
}

fn time(text: &str) -> Result<Duration, String> {
    let problem = |_| format!("{text:?} is not a time; give a unit, as in 500us, 2ms or 1s");
    humantime::parse_duration(text).map_err(problem)
}

fn queue_pair(text: &str) -> Result<QpChoice, String> {
    let number = text.strip_prefix("0x").map_or(text.parse(), |hex| u32::from_str_radix(hex, 16));
    match (text, number) {
        ("gsi", _) => Ok(QpChoice::Gsi),
        ("data", _) => Ok(QpChoice::Data),
        (_, Ok(number)) if number < 1 << 24 => Ok(QpChoice::Number(number)),
        _ => Err(unknown(text, "a queue pair", ["gsi", "data", "a 24-bit number"])),
    }
}

fn private_data(text: &str) -> Result<Vec<u8>, String> {
    let bytes = hex::decode(text.strip_prefix("0x").unwrap_or(text))
        .map_err(|_| format!("{text:?} is not bytes; give two hexadecimal digits for each"))?;
    if bytes.len() > DATA_MOST {
        return Err(format!("a rejection has room for {DATA_MOST} bytes, not {}", bytes.len()));
    }
    Ok(bytes)
}

fn errno(text: &str) -> Result<i32, String> {
    let known = (1..=255).map(Errno::from_raw).filter(|errno| *errno != Errno::UnknownErrno);
    let named: Vec<_> = known.map(|errno| (format!("{errno:?}"), errno as i32)).collect();
    let found = named.iter().find(|(name, number)| name == text || text.parse() == Ok(*number));
    let names = named.iter().map(|(name, _)| name.as_str());
    found.map(|(_, number)| *number).ok_or_else(|| unknown(text, "an errno value", names))
}

fn status(text: &str) -> Result<Status, String> {
    let errors = || Status::VARIANTS.iter().copied().filter(|status| *status != Status::Success);
    let is_meant = |status: &Status| {
        status.name() == text
            || status.name().strip_prefix("IBV_WC_") == Some(text)
            || text.parse() == Ok(*status as u8)
    };
    errors()
        .find(is_meant)
        .ok_or_else(|| unknown(text, "an error status", errors().map(Status::name)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_value_is_read() {
        let text = " delay, time = 2ms,rate=5%,nth=3-,after=1s,for=1.5s,qp=0x10,packet=cm.req,\
                    peer=::ffff:10.0.0.1; reject,reason=8,data=00ff;fail,call=ibv_reg_mr,errno=EIO;\
                    fail-completion,status=REM_ACCESS_ERR;\n";
        let [delay, reject, fail, completion] = &parse_list(text).unwrap()[..] else { panic!() };
        let expected = Selector {
            rate: 0.05,
            nth: 3..=u64::MAX,
            after: Duration::from_secs(1),
            lasts: Some(Duration::from_millis(1500)),
            qp: Some(QpChoice::Number(16)),
            packet: Some("cm.req"),
            peer: "10.0.0.1".parse().ok(),
            call: None,
            direction: Direction::Both,
        };
        assert_eq!((&delay.selector, delay.time), (&expected, Duration::from_millis(2)));
        assert_eq!((reject.reason, &reject.data[..]), (8, &[0, 255][..]));
        assert_eq!((fail.selector.call, fail.errno), (Some("ibv_reg_mr"), 5));
        assert_eq!(completion.status, Status::RemoteAccess);
        assert_eq!(&parse_list(&delay.text).unwrap()[0], delay);
    }

    #[test]
    fn a_mistake_has_its_column_and_the_nearest_word() {
        for (text, column, says) in [
            ("dorp", 1, r#"did you mean "drop"?"#),
            ("drop,rat=0.1", 6, r#"did you mean "rate"?"#),
            ("drop;drop,rate=5", 16, "0 to 1"),
            ("drop,rate=NaN", 11, "0 to 1"),
            ("drop,nth=0", 10, "from 1"),
            ("drop,nth", 6, "no value"),
            ("drop,nth=1,nth=2", 12, "twice"),
            ("drop,packet=cm.rq", 13, r#""cm.req""#),
            ("drop,after=5", 12, "unit"),
            ("delay", 1, "needs a time"),
            ("port-down,rate=1", 11, "not a key of port-down"),
            ("fail,call=ibv_regmr", 11, r#""ibv_reg_mr""#),
            ("fail,call=ibv_reg_mr,errno=enomem", 28, r#""ENOMEM""#),
            ("fail-completion,status=0", 24, "not an error status"),
            ("reject,data=abc", 13, "two hexadecimal digits"),
            ("", 1, "choose from drop"),
        ] {
            let mistake = parse_list(text).unwrap_err();
            assert!(
                mistake.column == column && mistake.problem.contains(says),
                "{text}: {mistake}"
            );
        }
    }

    proptest! {
        #[test]
        fn a_mistake_lies_within_any_text(text in "(drop|reject|,|;|=| |nth|data|for|é|-|9){0,12}") {
            if let Err(mistake) = parse_list(&text) {
                prop_assert!(mistake.column <= text.chars().count() + 1);
            }
        }
    }
}
