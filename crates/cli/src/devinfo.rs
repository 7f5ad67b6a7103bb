//! Reading a card from what `ibv_devinfo -v` printed, as someone pasted it.

use std::collections::BTreeMap;
use std::path::Path;

use verbatim_settings::card::{Card, Fact, number};

/// Every `ibv_devinfo -v` prints these, and its short form none of them.
const NEEDED: [Fact; 6] =
    [Fact::MaxQp, Fact::MaxQpWr, Fact::MaxSge, Fact::MaxCqe, Fact::MaxQpRdAtom, Fact::MaxSrq];

/// The value of `--like` as the library takes it: a file is read here, once.
pub fn resolve(text: &str, folder: &Path) -> Result<Card, String> {
    let (name, path) = (text.split(',').next().unwrap_or_default(), folder.join(text));
    if Card::named(name).is_some() {
        return text.parse();
    }
    if !path.exists() && !text.contains(['/', '.']) {
        return text.parse().map_err(|cause| format!("there is no such file, and {cause}"));
    }
    crate::config::read(&path).and_then(|text| parse(&text))
}

/// A known card supplies what is not printed, such as the inline limit.
fn family(vendor: u64, part: u64) -> Option<Card> {
    Card::named(match (vendor, part) {
        (0x02c9 | 0x15b3, 4099 | 4100 | 4103) => "connectx3",
        (0x02c9 | 0x15b3, 4113..=4200) => "connectx6",
        (0x8086, 0x1591..=0x159b) => "e810",
        (0xff_ffff, _) => "rxe",
        _ => return None,
    })
}

/// The lines of the first device, by number, without what mail and chat put around them.
fn first_device(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_margin = |c: char| c.is_whitespace() || ">|`\u{feff}".contains(c);
    let lines = (1..).zip(
        text.lines()
            .flat_map(|line| line.split('\r'))
            .map(move |line| line.trim_matches(is_margin)),
    );
    let mut has_begun = false;
    lines.take_while(move |(_, line)| {
        has_begun |= line.starts_with("max_qp");
        !(has_begun && line.starts_with("hca_id"))
    })
}

/// The number at the start of a value, or else in its brackets, as in `ATOMIC_HCA (1)`.
fn value_of(text: &str) -> Option<u64> {
    let text = text.trim().trim_end_matches("Bytes");
    number(text).or_else(|| number(text.split_once('(')?.1.strip_suffix(')')?))
}

fn parse(text: &str) -> Result<Card, String> {
    // The values of `enum ibv_device_cap_flags`.
    const FLAGS: [(Fact, u32); 3] = [(Fact::SrqResize, 13), (Fact::MemWindow, 17), (Fact::Xrc, 20)];
    const FLUSH_GLOBAL: u32 = 38;
    let mut values: BTreeMap<String, (usize, &str)> = BTreeMap::new();
    let (mut pages_on_demand, mut gid_kinds) = (false, Vec::new());
    for (line_number, line) in first_device(text) {
        pages_on_demand |= line == "ODP_SUPPORT";
        gid_kinds.extend(line.split_once("RoCE v").map(|(_, version)| version.starts_with('1')));
        if let Some((key, value)) = line.split_once(':') {
            let key =
                key.trim().to_lowercase().replace("maximum available device memory", "max_dm_size");
            values.entry(key).or_insert((line_number, value));
        }
    }
    let get = |key: &str| {
        let read = |&(line, value): &(usize, &str)| {
            value_of(value)
                .ok_or(format!("line {line}: {key} is {:?}, which is no number", value.trim()))
        };
        values.get(key).map(read).transpose()
    };
    if let Some(lacking) = NEEDED.iter().find(|fact| !values.contains_key(&fact.to_string())) {
        return Err(format!(
            "it has no {lacking} line; paste all that `ibv_devinfo -v` prints, with the -v"
        ));
    }
    let maker = get("vendor_id")?.zip(get("vendor_part_id")?);
    let mut card = maker.and_then(|(vendor, part)| family(vendor, part)).unwrap_or_default();
    // These lines are left out when there is nothing to say.
    for fact in [Fact::MaxDmSize, Fact::MaxSrqWr, Fact::MaxSrqSge] {
        if fact == Fact::MaxDmSize || get("max_srq")? == Some(0) {
            card.set(fact, 0)?;
        }
    }
    for key in values.keys() {
        if let Ok(fact) = key.parse() {
            card.set(fact, get(key)?.unwrap_or_default())?;
        }
    }
    if let Some(flags) = get("device_cap_flags")? {
        FLAGS.iter().try_for_each(|&(fact, bit)| card.set(fact, flags >> bit & 1))?;
    }
    card.set(Fact::Flush, get("device_cap_flags_ex")?.unwrap_or(0) >> FLUSH_GLOBAL & 1)?;
    card.set(Fact::Odp, pages_on_demand.into())?;
    if !gid_kinds.is_empty() {
        card.set(Fact::RoceV1, gid_kinds.contains(&true).into())?;
    }
    Ok(card)
}
