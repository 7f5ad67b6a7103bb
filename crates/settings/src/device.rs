//! The devices that a program sees, and their ports.

use std::fmt;
use std::str::FromStr;

use crate::spelling;

/// UCX and libfabric size their tables for this many devices.
pub const DEVICES_MOST: usize = 32;
pub const PORTS_MOST: usize = 8;

/// The kind of a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    #[default]
    Roce,
    InfiniBand,
    Iwarp,
}

impl Transport {
    pub const ALL: &[Self] = &[Self::Roce, Self::InfiniBand, Self::Iwarp];

    pub fn name(self) -> &'static str {
        match self {
            Self::Roce => "roce",
            Self::InfiniBand => "ib",
            Self::Iwarp => "iwarp",
        }
    }
}

impl FromStr for Transport {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().find(|it| it.name().eq_ignore_ascii_case(text));
        let names = Self::ALL.iter().map(|it| it.name());
        found.copied().ok_or_else(|| spelling::unknown(text, "a transport", names))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortSettings {
    /// The only network interface whose addresses the port has.
    pub interface: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceSettings {
    pub name: String,
    pub transport: Transport,
    /// Never empty.
    pub ports: Vec<PortSettings>,
}

impl Default for DeviceSettings {
    fn default() -> Self {
        let ports = vec![PortSettings::default()];
        Self { name: "vb0".into(), transport: Transport::default(), ports }
    }
}

impl DeviceSettings {
    /// New ports are like the first.
    pub fn set_port_count(&mut self, count: usize) {
        self.ports.resize(count, self.ports[0].clone());
    }

    pub fn set_interface(&mut self, name: &str) {
        self.ports.fill(PortSettings { interface: Some(name.into()) });
    }
}

/// `NAME:TRANSPORT`, then for each port `:` and its interface, if it has one.
impl fmt::Display for DeviceSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.transport.name())?;
        self.ports.iter().try_for_each(|it| write!(f, ":{}", it.interface.as_deref().unwrap_or("")))
    }
}

impl FromStr for DeviceSettings {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let [name, transport, interfaces @ ..] = &text.split(':').collect::<Vec<_>>()[..] else {
            return Err(
                "a device is NAME:TRANSPORT:INTERFACE, with an INTERFACE for each port".into()
            );
        };
        port_count(&interfaces.len().to_string())?;
        let port = |name: &&str| {
            let interface = (!name.is_empty()).then(|| interface_name(name)).transpose();
            interface.map(|interface| PortSettings { interface })
        };
        let ports = interfaces.iter().map(port).collect::<Result<_, _>>()?;
        Ok(Self { name: device_name(name)?, transport: transport.parse()?, ports })
    }
}

/// Devices with spaces between them.
pub fn list(text: &str) -> Result<Vec<DeviceSettings>, String> {
    let devices = text.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>()?;
    if !(1..=DEVICES_MOST).contains(&devices.len()) {
        return Err(format!("there can be 1 to {DEVICES_MOST} devices"));
    }
    check_names(&devices).map(|()| devices)
}

pub fn check_names(devices: &[DeviceSettings]) -> Result<(), String> {
    let mut names = devices.iter().map(|device| &device.name);
    while let Some(name) = names.next() {
        if names.clone().any(|other| other == name) {
            return Err(format!("two devices are called {name:?}; give each its own name"));
        }
    }
    Ok(())
}

pub fn port_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=PORTS_MOST).contains(count));
    count.ok_or(format!("a device has 1 to {PORTS_MOST} ports"))
}

/// Programs put the name in paths and in lists such as `vb0:1,vb1:1`, so punctuation is limited.
pub fn device_name(text: &str) -> Result<String, String> {
    /// `ibv_device.name` holds 64 bytes with the terminator.
    const LENGTH_MAX: usize = 63;
    if !text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        Err("a device name starts with a letter or a digit".into())
    } else if !text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
        Err("a device name holds only letters, digits, '_', '-' and '.'".into())
    } else if text.len() > LENGTH_MAX {
        Err(format!("a device name has at most {LENGTH_MAX} characters"))
    } else {
        Ok(text.into())
    }
}

/// Linux's rule for the names of interfaces.
pub fn interface_name(text: &str) -> Result<String, String> {
    let allowed = |c: char| !c.is_whitespace() && !"/:".contains(c);
    if (1..16).contains(&text.len()) && text.chars().all(allowed) {
        Ok(text.into())
    } else {
        Err("an interface's name has 1 to 15 bytes, and no space, '/' or ':'; `ip link` lists them"
            .into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_devices_reads_back_as_it_was_written() {
        let devices = list("a:roce: b:roce:eth0::eth1").unwrap();
        assert_eq!(devices[0], DeviceSettings { name: "a".into(), ..DeviceSettings::default() });
        assert_eq!(devices[1].ports.len(), 3);
        assert_eq!(devices[1].to_string(), "b:roce:eth0::eth1");
        for bad in [" ", "a", "a:roce", "a:roc:", "a:roce: a:roce:"] {
            assert!(list(bad).is_err(), "{bad}");
        }
    }
}
