//! Encodes a retry delay as `google.rpc.RetryInfo`. Some clients, such as OTLP exporters, do not
//! retry without it.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::HeaderValue;

const TYPE_URL: &str = "type.googleapis.com/google.rpc.RetryInfo";

/// Encodes a `google.rpc.Status` as the value of `grpc-status-details-bin`. `wait` must be whole
/// seconds.
pub(super) fn details(code: u8, message: &str, wait: Duration) -> HeaderValue {
    let delay = number_field(1, wait.as_secs());
    let retry_info = bytes_field(1, &delay);
    let any = [
        bytes_field(1, TYPE_URL.as_bytes()),
        bytes_field(2, &retry_info),
    ];
    let status = [
        number_field(1, code.into()),
        bytes_field(2, message.as_bytes()),
        bytes_field(3, &any.concat()),
    ];
    let text = STANDARD_NO_PAD.encode(status.concat());
    text.try_into().expect("base64 is visible ASCII")
}

fn number_field(tag: u8, number: u64) -> Vec<u8> {
    [vec![tag << 3], varint(number)].concat()
}

fn bytes_field(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2], &varint(bytes.len() as u64)[..], bytes].concat()
}

/// Encodes a protobuf varint: seven bits per byte, least significant first.
fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}
