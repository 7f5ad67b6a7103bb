//! A device and its ports.

use std::collections::BTreeMap;
use std::sync::Arc;

use verbatim_proto::{AddressVector, AttributeMask, Limits, QpChange, Refusal};
use verbatim_settings::{DeviceSettings, Settings};
use verbatim_wire::{GRH_LENGTH, Gid, parse_grh};

use crate::engine::Engine;
use crate::lock::Guard;
use crate::node::Node;
use crate::{Context, GidEntry, PortAttributes, PortId, Reporter, fork};

/// Stops the progress thread when the last user of the device has gone.
struct Running(Arc<Node>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stop();
        fork::withdraw(&self.0);
    }
}

/// A handle on a device. It has no thread and no descriptor until the first queue pair is made.
///
/// The devices of one [`Settings`] share an engine, and with it their limits and their thread.
#[derive(Clone)]
pub struct Device {
    pub(crate) node: Arc<Node>,
    index: usize,
    _running: Arc<Running>,
}

impl Device {
    /// The first device of `settings`.
    pub fn new(settings: Settings) -> Result<Self, Refusal> {
        let node = Arc::new(Node::new(settings)?);
        fork::enrol(&node);
        Ok(Self { _running: Arc::new(Running(node.clone())), node, index: 0 })
    }

    /// The device at `index` of the same settings.
    pub fn sibling(&self, index: usize) -> Option<Self> {
        (index < self.settings().devices.len()).then(|| Self { index, ..self.clone() })
    }

    /// Its place in the settings.
    pub fn index(&self) -> usize {
        self.index
    }

    pub fn description(&self) -> &DeviceSettings {
        &self.settings().devices[self.index]
    }

    pub fn is_iwarp(&self) -> bool {
        self.description().transport == verbatim_settings::Transport::Iwarp
    }

    /// Refuses a `feature` that iWARP lacks, if the device is of that kind.
    pub(crate) fn unless_iwarp(&self, feature: &'static str) -> Result<(), Refusal> {
        if self.is_iwarp() { Err(Refusal::Unsupported { feature }) } else { Ok(()) }
    }

    pub fn port_count(&self) -> u8 {
        self.description().ports.len() as u8
    }

    fn port_id(&self, number: u8) -> PortId {
        PortId { device: self.index, number }
    }

    /// Refuses a change that names a port which the device lacks.
    pub(crate) fn check_change(&self, change: &QpChange) -> Result<(), Refusal> {
        let names_port = change.mask.contains(AttributeMask::PORT);
        if names_port { self.check_port(change.attributes.port) } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn engine(&self) -> Guard<'_, Engine> {
        self.node.engine.lock()
    }

    pub fn settings(&self) -> &Settings {
        &self.node.settings
    }

    pub fn limits(&self) -> &Limits {
        &self.node.limits
    }

    pub fn reporter(&self) -> &Reporter {
        &self.node.reporter
    }

    /// In host byte order.
    pub fn guid(&self) -> u64 {
        self.engine().port.guids[self.index]
    }

    /// Starts the progress thread now, so that the command line finds this process.
    pub fn start(&self) -> Result<(), Refusal> {
        self.node.start(&mut self.engine())
    }

    pub fn open(&self) -> Result<Context, Refusal> {
        Context::new(self)
    }

    pub fn check_port(&self, port: impl Into<i64>) -> Result<(), Refusal> {
        Refusal::unless_within("port_num", port, 1..=self.port_count().into())
    }

    pub fn port(&self, port: u8) -> Result<PortAttributes, Refusal> {
        let mut attributes = self.engine().port.get("port_num", self.port_id(port))?.attributes();
        if self.is_iwarp() {
            attributes.gid_table_length = 1;
        }
        Ok(attributes)
    }

    /// An entry of a port's GID table, which is `None` if empty.
    pub fn gid(&self, port: u8, index: i64) -> Result<Option<GidEntry>, Refusal> {
        let mut engine = self.engine();
        let port = engine.port.get("port_num", self.port_id(port))?;
        if !self.is_iwarp() {
            return Ok(port.entry("index", index)?.cloned());
        }
        Refusal::unless_within("index", index, 0..=0)?;
        Ok(port.entries().next().map(|(_, entry)| entry.of_iwarp()))
    }

    /// How many packets this process has dropped on arrival, for each reason that has occurred.
    pub fn drops(&self) -> BTreeMap<&'static str, u64> {
        self.engine().fabric.intake.drops.clone()
    }

    /// The address that answers a datagram, from the 40 bytes at the start of its buffer.
    pub fn reply_address(
        &self,
        port: u8,
        grh: &[u8; GRH_LENGTH],
    ) -> Result<AddressVector, Refusal> {
        let mut engine = self.engine();
        let own = engine.port.get("port_num", self.port_id(port))?;
        let route = parse_grh(grh).ok_or(Refusal::NoGrh)?;
        let same_family = |gid: Gid| gid.is_ipv4() == route.source.is_ipv4();
        // A multicast datagram was sent to no address of the host's.
        let any = || own.entries().find(|(_, entry)| !entry.is_roce_v1 && same_family(entry.gid));
        let exact =
            own.entries().find(|(_, entry)| !entry.is_roce_v1 && entry.gid == route.destination);
        let (sgid_index, _) = exact.or_else(any).ok_or(Refusal::NoGrh)?;
        Ok(AddressVector {
            port,
            is_global: true,
            dgid: route.source,
            sgid_index,
            flow_label: route.flow_label,
            hop_limit: u8::MAX,
            traffic_class: route.traffic_class,
            ..AddressVector::default()
        })
    }
}
