//! The subset of Perfetto's protobuf schema that the exporter uses, with its names and field
//! numbers.

use prost::Message;

pub const TYPE_SLICE_BEGIN: i32 = 1;
pub const TYPE_SLICE_END: i32 = 2;
pub const TYPE_INSTANT: i32 = 3;
pub const TYPE_COUNTER: i32 = 4;
pub const UNIT_TIME_NS: i32 = 1;
pub const UNIT_SIZE_BYTES: i32 = 3;
/// The protobuf key of `Trace.packet`: field 1, length-delimited.
pub const PACKET_FIELD_KEY: u8 = 1 << 3 | 2;

#[derive(Message)]
pub struct TracePacket {
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = 11)]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = 60)]
    pub track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = 4)]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = 9)]
    pub event_type: i32,
    #[prost(uint64, tag = 11)]
    pub track_uuid: u64,
    #[prost(string, tag = 22)]
    pub category: String,
    #[prost(string, tag = 23)]
    pub name: String,
    #[prost(int64, optional, tag = 30)]
    pub counter_value: Option<i64>,
}

#[derive(Message)]
pub struct DebugAnnotation {
    #[prost(uint64, optional, tag = 3)]
    pub uint_value: Option<u64>,
    #[prost(string, optional, tag = 6)]
    pub string_value: Option<String>,
    #[prost(string, tag = 10)]
    pub name: String,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    pub uuid: u64,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, optional, tag = 3)]
    pub process: Option<ProcessDescriptor>,
    #[prost(uint64, optional, tag = 5)]
    pub parent_uuid: Option<u64>,
    #[prost(message, optional, tag = 8)]
    pub counter: Option<CounterDescriptor>,
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(int32, tag = 1)]
    pub pid: i32,
    #[prost(string, tag = 6)]
    pub process_name: String,
}

#[derive(Message)]
pub struct CounterDescriptor {
    #[prost(int32, tag = 3)]
    pub unit: i32,
}

impl TrackEvent {
    pub fn new(
        event_type: i32,
        category: &str,
        name: impl Into<String>,
        debug_annotations: Vec<DebugAnnotation>,
    ) -> Self {
        Self {
            event_type,
            category: category.into(),
            name: name.into(),
            debug_annotations,
            ..Self::default()
        }
    }
}

impl DebugAnnotation {
    pub fn from_text(name: &str, value: impl Into<String>) -> Self {
        Self { name: name.into(), string_value: Some(value.into()), uint_value: None }
    }

    pub fn from_integer(name: &str, value: u64) -> Self {
        Self { name: name.into(), string_value: None, uint_value: Some(value) }
    }
}
