//! The manual's table of calls, which is made from the list of exports and an open device.

use verbatim_testkit::*;

macro_rules! symbols {
    ($($version:literal { $($name:ident $(=> $convention:ident)?,)* })*) => {
        const EXPORTS: &[(&str, &[(&str, &str)])] =
            &[$(($version, &[$((stringify!($name), stringify!($($convention)?))),*])),*];
    };
}
include!("../../../abi/src/symbols.rs");

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
const HEADING: &str = "| Calls | Implemented | Succeed and do nothing | Fail with `EOPNOTSUPP` |\n";

/// A call has no convention if it is implemented.
fn row(label: &str, calls: &[(&str, &str)]) -> String {
    let cell = |wanted: fn(&str) -> bool| {
        let names = calls.iter().filter(|(_, convention)| wanted(convention));
        names.map(|(name, _)| format!(" `{name}`")).collect::<String>()
    };
    let failing = cell(|it| !it.is_empty() && it != "inert");
    format!("| {label} |{} |{} |{failing} |\n", cell(str::is_empty), cell(|it| it == "inert"))
}

/// The row for a table of function pointers, whose empty entries the header answers for.
fn operations<T>(label: &str, table: &T, fields: &[(&str, usize)]) -> String {
    let is_call =
        |name: &str| !name.starts_with(['_', 'A']) && !["priv_", "sz", "context"].contains(&name);
    // SAFETY: each of these fields is one word.
    let is_set =
        |offset| unsafe { std::ptr::from_ref(table).byte_add(offset).cast::<usize>().read() != 0 };
    let calls = fields.iter().filter(|(name, _)| is_call(name));
    let mut calls: Vec<_> =
        calls.map(|&(name, at)| (name, if is_set(at) { "" } else { "errno" })).collect();
    calls.sort();
    row(label, &calls)
}

#[test]
fn the_manuals_table_of_calls_is_that_of_the_code() {
    under_verbatim_only(|| {
        let mut table = format!("{HEADING}|---|---|---|---|\n");
        table.extend(
            EXPORTS
                .iter()
                .filter(|it| !it.0.is_empty())
                .map(|(version, calls)| row(version, calls)),
        );
        let device = Device::open();
        let offset = std::mem::offset_of!(verbs_context, context);
        // SAFETY: an open context is the tail of an extended one.
        let whole = unsafe { &*device.raw().byte_sub(offset).cast::<verbs_context>() };
        table += &operations(
            "Inline, through `ibv_context_ops`",
            &whole.context.ops,
            ibv_context_ops::FIELDS,
        );
        table += &operations("Inline, through `verbs_context`", whole, verbs_context::FIELDS);

        let manual = std::fs::read_to_string(MANUAL).unwrap();
        let wanted = manual.split(HEADING).next().unwrap().to_owned() + &table;
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(MANUAL, wanted).unwrap();
        } else {
            assert!(manual == wanted, "run `UPDATE_DOCS=1 cargo test --test verbs table`");
        }
    });
}
