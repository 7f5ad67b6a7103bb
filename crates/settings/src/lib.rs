//! The options of verbatim, as the environment carries them from the launcher to the library.
//!
//! To add an option, give [`Settings`] a field and [`OPTIONS`] an entry. The command line, its help
//! and the environment all follow from that table.
#![forbid(unsafe_code)]

pub mod card;
pub mod device;
pub mod fault;
pub mod spelling;

use std::ffi::OsString;
use std::path::PathBuf;

use crate::card::Card;
pub use crate::device::{DeviceSettings, PortSettings, Transport};
use crate::device::{device_name, interface_name, port_count};

/// Everything a user can choose.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Never empty. The options that describe a device apply to the first.
    pub devices: Vec<DeviceSettings>,
    /// The card whose limits, features and GID layout all devices have.
    pub card: Option<Card>,
    /// Whether what would fail on Linux with a card fails here too.
    pub strict: bool,
    pub log: Log,
    /// Whether explanations stay off standard error.
    pub quiet: bool,
    /// Whether peers on this host get real packets too.
    pub wire: bool,
    /// Whether iWARP asks for a CRC on each frame.
    pub mpa_crc: bool,
    /// The MPA revision of iWARP's connection requests.
    pub mpa_revision: u8,
    /// The file in which processes record what went wrong.
    pub report: Option<PathBuf>,
    pub faults: Vec<fault::Fault>,
    /// For the faults' random choices.
    pub seed: Option<u64>,
    /// Whether a stalled management queue pair is restarted.
    pub watchdog: bool,
    /// The pcapng file that packets are added to.
    pub capture: Option<PathBuf>,
    /// Where the launcher put the libraries. The view of sysfs and its counters are kept there too.
    pub folder: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            devices: vec![DeviceSettings::default()],
            card: None,
            strict: false,
            log: Log::Off,
            quiet: false,
            wire: false,
            mpa_crc: false,
            mpa_revision: 2,
            report: None,
            faults: Vec::new(),
            seed: None,
            watchdog: true,
            capture: None,
            folder: None,
        }
    }
}

/// Which calls are traced on standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Log {
    Off,
    /// All but posting and polling.
    Calls,
    /// Each request and completion too.
    Data,
}

/// How one option is spelled and checked.
#[derive(Debug)]
pub struct Definition {
    /// The long option, without its dashes.
    pub flag: &'static str,
    /// The environment variable that carries it.
    pub variable: &'static str,
    /// What the help calls its value. A switch has none, and its variable holds [`SWITCH_ON`].
    pub value_name: Option<&'static str>,
    /// One line of help.
    pub help: &'static str,
    /// Stores a value, or says what is wrong with it.
    pub apply: fn(&mut Settings, &str) -> Result<(), String>,
}

/// What the variable of a switch holds when the switch is given.
pub const SWITCH_ON: &str = "1";

/// The variable of `--fault`, which holds every use of that option.
pub const FAULT: &str = "VERBATIM_FAULT";

/// The variable of `--seed`.
pub const SEED: &str = "VERBATIM_SEED";

/// The variable of [`Settings::folder`], which is not an option.
pub const FOLDER: &str = "VERBATIM_FOLDER";

/// Where the view has DAPL's registry: the devices' providers, and then the system's.
pub const DAT_CONF: &str = "/dev/infiniband/dat.conf";

/// The variable of `--report`.
pub const REPORT: &str = "VERBATIM_REPORT";

/// The variable of `--capture`.
pub const CAPTURE: &str = "VERBATIM_CAPTURE";

/// The variable of `--config`, which only the launcher reads.
pub const CONFIG: &str = "VERBATIM_CONFIG";

/// The variable of `--like`. The launcher replaces a file's name with what the file says.
pub const LIKE: &str = "VERBATIM_LIKE";

/// The variable of `--devices`.
pub const DEVICES: &str = "VERBATIM_DEVICES";

/// Every option, in the order of the help, which is also the order in which they apply.
pub const OPTIONS: &[Definition] = &[
    Definition {
        flag: "config",
        variable: CONFIG,
        value_name: Some("FILE"),
        help: "Take options and devices from this TOML file",
        apply: |_, text| file_name(text).map(drop),
    },
    Definition {
        flag: "like",
        variable: LIKE,
        value_name: Some("CARD"),
        help: "Have the limits of connectx3, connectx6, e810, x722 or rxe, or of a file of `ibv_devinfo -v`",
        apply: |settings, text| {
            let card = settings.card.insert(text.parse()?);
            settings.devices[0].set_port_count(card.port_count());
            if card.is_iwarp() {
                settings.devices.iter_mut().for_each(|device| device.transport = Transport::Iwarp);
            }
            Ok(())
        },
    },
    Definition {
        flag: "devices",
        variable: DEVICES,
        value_name: Some("LIST"),
        help: "Several devices, as in \"vb0:roce:eth0 vb1:roce:eth1:eth2\"",
        apply: |settings, text| device::list(text).map(|list| settings.devices = list),
    },
    Definition {
        flag: "name",
        variable: "VERBATIM_NAME",
        value_name: Some("NAME"),
        help: "The device's name [default: vb0]",
        apply: |settings, text| {
            settings.devices[0].name = device_name(text)?;
            device::check_names(&settings.devices)
        },
    },
    Definition {
        flag: "transport",
        variable: "VERBATIM_TRANSPORT",
        value_name: Some("KIND"),
        help: "The kind of device: roce, ib, iwarp [default: roce]",
        apply: |settings, text| text.parse().map(|kind| settings.devices[0].transport = kind),
    },
    Definition {
        flag: "ports",
        variable: "VERBATIM_PORTS",
        value_name: Some("N"),
        help: "How many ports the device has [default: 1]",
        apply: |settings, text| port_count(text).map(|n| settings.devices[0].set_port_count(n)),
    },
    Definition {
        flag: "interface",
        variable: "VERBATIM_INTERFACE",
        value_name: Some("NAME"),
        help: "Use only this network interface, and accept packets on it from the start [default: all]",
        apply: |settings, text| {
            interface_name(text).map(|name| settings.devices[0].set_interface(&name))
        },
    },
    Definition {
        flag: "wire",
        variable: "VERBATIM_WIRE",
        value_name: None,
        help: "Send real packets even to a peer on this host",
        apply: |settings, text| {
            settings.wire = switch(text)?;
            let has_no_wire =
                settings.devices.iter().any(|it| it.transport == Transport::InfiniBand);
            if settings.wire && has_no_wire {
                return Err("an InfiniBand device has no wire; use --transport roce".into());
            }
            Ok(())
        },
    },
    Definition {
        flag: "mpa-crc",
        variable: "VERBATIM_MPA_CRC",
        value_name: None,
        help: "On iWARP, ask for a CRC on each frame",
        apply: |settings, text| switch(text).map(|on| settings.mpa_crc = on),
    },
    Definition {
        flag: "mpa-revision",
        variable: "VERBATIM_MPA_REVISION",
        value_name: Some("N"),
        help: "On iWARP, connect with this revision of MPA [default: 2]",
        apply: |settings, text| {
            let revision = text.parse().ok().filter(|it| (1..=2).contains(it));
            revision.map(|it| settings.mpa_revision = it).ok_or("MPA has revisions 1 and 2".into())
        },
    },
    Definition {
        flag: "capture",
        variable: CAPTURE,
        value_name: Some("FILE"),
        help: "Add every packet to this pcapng file, for Wireshark",
        apply: |settings, text| file_name(text).map(|path| settings.capture = Some(path)),
    },
    Definition {
        flag: "fault",
        variable: FAULT,
        value_name: Some("SPEC"),
        help: "Inject a fault, such as drop,rate=0.05; may be repeated",
        apply: |settings, text| {
            settings.faults.extend(fault::parse_list(text).map_err(|it| it.to_string())?);
            let fits = settings.faults.len() <= fault::FAULTS_MOST;
            fits.then_some(()).ok_or(format!("at most {} faults can be set", fault::FAULTS_MOST))
        },
    },
    Definition {
        flag: "seed",
        variable: SEED,
        value_name: Some("N"),
        help: "The seed of the faults' random choices [default: a new one, which is printed]",
        apply: |settings, text| {
            let seed = text.parse().or(Err("a seed is a whole number below 2^64".to_owned()));
            seed.map(|seed| settings.seed = Some(seed))
        },
    },
    Definition {
        flag: "no-watchdog",
        variable: "VERBATIM_NO_WATCHDOG",
        value_name: None,
        help: "Leave a stalled management queue pair stalled, as Linux does",
        apply: |settings, text| switch(text).map(|off| settings.watchdog = !off),
    },
    Definition {
        flag: "report",
        variable: REPORT,
        value_name: Some("FILE"),
        help: "Record faults, refusals, error completions, violations and leaks as JSON",
        apply: |settings, text| file_name(text).map(|path| settings.report = Some(path)),
    },
    Definition {
        flag: "strict",
        variable: "VERBATIM_STRICT",
        value_name: None,
        help: "Fail what would fail on Linux with a card, and do not merely report it",
        apply: |settings, text| switch(text).map(|on| settings.strict = on),
    },
    Definition {
        flag: "log",
        variable: "VERBATIM_LOG",
        value_name: Some("WHAT"),
        help: "Trace `calls` on standard error, or with `data` each request and completion too",
        apply: |settings, text| log(text).map(|log| settings.log = log),
    },
    Definition {
        flag: "quiet",
        variable: "VERBATIM_QUIET",
        value_name: None,
        help: "Do not explain refused calls and failed requests on standard error",
        apply: |settings, text| switch(text).map(|on| settings.quiet = on),
    },
];

/// A variable holds something that its option does not accept.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{variable}={value:?}: {cause}")]
pub struct InvalidSetting {
    pub variable: &'static str,
    pub value: OsString,
    pub cause: String,
}

impl Settings {
    /// Reads this process's environment.
    pub fn from_env() -> Result<Self, InvalidSetting> {
        Self::from_variables(std::env::var_os)
    }

    /// Reads the variables that `lookup` finds. An empty variable counts as unset.
    pub fn from_variables(
        lookup: impl Fn(&'static str) -> Option<OsString>,
    ) -> Result<Self, InvalidSetting> {
        let folder = lookup(FOLDER).map(PathBuf::from).filter(|path| path.is_absolute());
        let mut settings = Self { folder, ..Self::default() };
        for &Definition { variable, apply, .. } in OPTIONS {
            let Some(value) = lookup(variable).filter(|value| !value.is_empty()) else { continue };
            let text = value.to_str().ok_or_else(|| "the value is not UTF-8".to_owned());
            let applied = text.and_then(|text| apply(&mut settings, text));
            applied.map_err(|cause| InvalidSetting { variable, value, cause })?;
        }
        Ok(settings)
    }
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("a switch is 1 (on) or 0 (off)".into()),
    }
}

fn log(text: &str) -> Result<Log, String> {
    match (text, switch(text)) {
        ("data", _) => Ok(Log::Data),
        ("calls", _) | (_, Ok(true)) => Ok(Log::Calls),
        (_, Ok(false)) => Ok(Log::Off),
        _ => Err(spelling::unknown(text, "a kind of log", ["calls", "data", "off"])),
    }
}

fn file_name(text: &str) -> Result<PathBuf, String> {
    match text {
        "" | "-" => Err("this takes the name of a file".into()),
        _ => std::path::absolute(text).map_err(|error| error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(variable: &str, value: &str) -> Result<Settings, InvalidSetting> {
        Settings::from_variables(|name| (name == variable).then(|| value.into()))
    }

    #[test]
    fn an_empty_variable_leaves_the_default() {
        for option in OPTIONS {
            assert_eq!(with(option.variable, ""), Ok(Settings::default()));
        }
    }

    #[test]
    fn a_name_fits_the_c_struct_and_a_path() {
        assert_eq!(with("VERBATIM_NAME", "mlx5_0").unwrap().devices[0].name, "mlx5_0");
        assert!(with("VERBATIM_NAME", &"x".repeat(63)).is_ok());
        for bad in [&"x".repeat(64), "..", "a/b", "a b", "a:1", "-x"] {
            assert_eq!(with("VERBATIM_NAME", bad).unwrap_err().variable, "VERBATIM_NAME");
        }
    }

    #[test]
    fn a_switch_takes_the_usual_spellings_and_no_others() {
        assert!(with("VERBATIM_QUIET", "True").unwrap().quiet);
        assert!(!with("VERBATIM_QUIET", "0").unwrap().quiet);
        let error = with("VERBATIM_QUIET", "maybe").unwrap_err();
        assert_eq!(error.to_string(), r#"VERBATIM_QUIET="maybe": a switch is 1 (on) or 0 (off)"#);
    }
}
