//! The connection manager's messages. `local` and `remote` are as the sender sees them, and a
//! time-out of `n` means 4.096 µs × 2ⁿ.

use super::field::Field;
use crate::Gid;

/// Declares messages from rows of `field: type = (byte, first bit, bits)`.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident = ($attribute:literal, $label:literal) {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = ($byte:literal, $bit:literal, $width:expr),)*
    })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub struct $name {
                $($(#[$field_doc])* pub $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    Self { $($field: Field::ZERO,)* }
                }
            }

            impl From<$name> for Message {
                fn from(message: $name) -> Self {
                    Self::$name(message)
                }
            }
        )*

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Message {
            $($name($name),)*
        }

        impl Message {
            /// The specification's name for it, in lower case.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => $label,)*
                }
            }

            pub(super) fn attribute(&self) -> u16 {
                match self {
                    $(Self::$name(_) => $attribute,)*
                }
            }

            pub(super) fn parse(attribute: u16, body: &[u8]) -> Option<Self> {
                match attribute {
                    $($attribute => Some(Self::$name($name {
                        $($field: Field::read(body, $byte * 8 + $bit, $width),)*
                    })),)*
                    _ => None,
                }
            }

            pub(super) fn emit(&self, body: &mut [u8]) {
                match self {
                    $(Self::$name(message) => {
                        $(message.$field.write(body, $byte * 8 + $bit, $width);)*
                    })*
                }
            }
        }
    };
}

messages! {
    /// Asks for a connection. The alternate path and the fields of reliable datagrams are left out.
    Req = (0x10, "req") {
        local_id: u32 = (0, 0, 32),
        vendor: u32 = (5, 0, 24),
        service: u64 = (8, 0, 64),
        guid: u64 = (16, 0, 64),
        qp: u32 = (32, 0, 24),
        responder_resources: u8 = (35, 0, 8),
        initiator_depth: u8 = (39, 0, 8),
        /// How long the sender waits for an answer.
        remote_response_timeout: u8 = (43, 0, 5),
        /// 0 for a reliable connection, 1 for an unreliable one, 3 for `extended_transport`.
        transport: u8 = (43, 5, 2),
        flow_control: bool = (43, 7, 1),
        /// The first sequence number that the sender expects to receive.
        starting_psn: u32 = (44, 0, 24),
        /// How long the sender may take to answer.
        local_response_timeout: u8 = (47, 0, 5),
        retry_count: u8 = (47, 5, 3),
        pkey: u16 = (48, 0, 16),
        /// 1 for 256 bytes, up to 5 for 4096.
        mtu: u8 = (50, 0, 4),
        rnr_retry_count: u8 = (50, 5, 3),
        cm_retries_max: u8 = (51, 0, 4),
        srq: bool = (51, 4, 1),
        /// 1 for XRC.
        extended_transport: u8 = (51, 5, 3),
        local_lid: u16 = (52, 0, 16),
        remote_lid: u16 = (54, 0, 16),
        local_gid: Gid = (56, 0, 128),
        remote_gid: Gid = (72, 0, 128),
        flow_label: u32 = (88, 0, 20),
        rate: u8 = (91, 2, 6),
        traffic_class: u8 = (92, 0, 8),
        hop_limit: u8 = (93, 0, 8),
        service_level: u8 = (94, 0, 4),
        subnet_local: bool = (94, 4, 1),
        ack_timeout: u8 = (95, 0, 5),
        private_data: [u8; 92] = (140, 0, 92 * 8),
    }

    /// Says that a message arrived and that its answer will take longer.
    Mra = (0x11, "mra") {
        local_id: u32 = (0, 0, 32),
        remote_id: u32 = (4, 0, 32),
        /// One of [`subject`].
        subject: u8 = (8, 0, 2),
        service_timeout: u8 = (9, 0, 5),
    }

    /// Refuses or abandons a connection.
    Rej = (0x12, "rej") {
        local_id: u32 = (0, 0, 32),
        remote_id: u32 = (4, 0, 32),
        /// One of [`subject`].
        subject: u8 = (8, 0, 2),
        information_length: u8 = (9, 0, 7),
        /// One of [`reason`].
        reason: u16 = (10, 0, 16),
        information: [u8; 72] = (12, 0, 72 * 8),
        private_data: [u8; 148] = (84, 0, 148 * 8),
    }

    /// Accepts a request.
    Rep = (0x13, "rep") {
        local_id: u32 = (0, 0, 32),
        remote_id: u32 = (4, 0, 32),
        qp: u32 = (12, 0, 24),
        vendor_high: u8 = (15, 0, 8),
        vendor_middle: u8 = (19, 0, 8),
        /// The first sequence number that the sender expects to receive.
        starting_psn: u32 = (20, 0, 24),
        vendor_low: u8 = (23, 0, 8),
        responder_resources: u8 = (24, 0, 8),
        initiator_depth: u8 = (25, 0, 8),
        target_ack_delay: u8 = (26, 0, 5),
        failover: u8 = (26, 5, 2),
        flow_control: bool = (26, 7, 1),
        rnr_retry_count: u8 = (27, 0, 3),
        srq: bool = (27, 3, 1),
        guid: u64 = (28, 0, 64),
        private_data: [u8; 196] = (36, 0, 196 * 8),
    }

    /// Ready to use: confirms a reply.
    Rtu = (0x14, "rtu") {
        local_id: u32 = (0, 0, 32),
        remote_id: u32 = (4, 0, 32),
    }

    /// Asks to disconnect.
    Dreq = (0x15, "dreq") {
        local_id: u32 = (0, 0, 32),
        remote_id: u32 = (4, 0, 32),
        remote_qp: u32 = (8, 0, 24),
    }

    /// Confirms a disconnection.
    Drep = (0x16, "drep") {
        local_id: u32 = (0, 0, 32),
        remote_id: u32 = (4, 0, 32),
    }

    /// Asks which datagram queue pair offers a service.
    SidrReq = (0x17, "sidr_req") {
        request_id: u32 = (0, 0, 32),
        pkey: u16 = (4, 0, 16),
        service: u64 = (8, 0, 64),
        private_data: [u8; 216] = (16, 0, 216 * 8),
    }

    /// Names the queue pair that offers a service.
    SidrRep = (0x18, "sidr_rep") {
        request_id: u32 = (0, 0, 32),
        /// One of [`sidr_status`].
        status: u8 = (4, 0, 8),
        qp: u32 = (8, 0, 24),
        service: u64 = (12, 0, 64),
        qkey: u32 = (20, 0, 32),
        private_data: [u8; 136] = (96, 0, 136 * 8),
    }
}

/// Which message an MRA or a REJ answers.
pub mod subject {
    pub const REQ: u8 = 0;
    pub const REP: u8 = 1;
    pub const OTHER: u8 = 2;
}

/// Reasons for a REJ.
pub mod reason {
    pub const NO_RESOURCES: u16 = 3;
    pub const TIMEOUT: u16 = 4;
    pub const INVALID_COMMUNICATION_ID: u16 = 6;
    pub const INVALID_SERVICE_ID: u16 = 8;
    pub const INVALID_TRANSPORT: u16 = 9;
    pub const STALE_CONNECTION: u16 = 10;
    pub const INVALID_MTU: u16 = 26;
    pub const CONSUMER: u16 = 28;
    pub const VENDOR_OPTION: u16 = 35;
}

/// Outcomes in a SIDR_REP.
pub mod sidr_status {
    pub const SUCCESS: u8 = 0;
    pub const UNSUPPORTED: u8 = 1;
    pub const REJECTED: u8 = 2;
}
