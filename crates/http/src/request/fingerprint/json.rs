//! A canonical form of JSON that ignores whitespace, escapes and member order. Numbers stay as
//! written, and members with the same name keep their order.
//!
//! serde checks the syntax, but cannot give a number's text, so the tokens are walked here.

use serde::de::IgnoredAny;
use smallvec::SmallVec;

use crate::refusal::{Refusal, RefusalKind};

const MAX_DEPTH: usize = 128;
/// An object longer than this is replaced by its digest, so that each byte is copied a bounded
/// number of times however deeply it is nested.
const INLINE_BYTES: usize = 512;

/// Where a member begins in the output, and where its name ends.
#[derive(Clone, Copy)]
struct Member {
    start: usize,
    name_end: usize,
    end: usize,
}

/// `None` if the body is not JSON.
pub(super) fn canonical(body: &[u8]) -> Result<Option<Vec<u8>>, Refusal> {
    let is_json =
        str::from_utf8(body).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    if !is_json {
        return Ok(None);
    }

    let mut out = Vec::with_capacity(body.len() + 8);
    let mut scratch = Vec::new();
    // For each open container, where it begins in `out` and in `members`.
    let mut open = SmallVec::<[(usize, usize); 8]>::new();
    // The members of every open object.
    let mut members = SmallVec::<[Member; 16]>::new();
    // Where the latest string begins in `out`. If a colon follows, it was a member's name.
    let mut string_start = 0;

    let mut rest = body;
    while let Some(&byte) = rest.first() {
        let mut length = 1;
        match byte {
            b'{' | b'[' if open.len() == MAX_DEPTH => {
                return Err(Refusal::of(
                    RefusalKind::InvalidRequest,
                    format!("the JSON is nested more than {MAX_DEPTH} deep"),
                ));
            }
            b'{' | b'[' => {
                out.push(byte);
                open.push((out.len(), members.len()));
            }
            b'}' | b']' => {
                let (start, first) = open.pop().unwrap_or_default();
                if byte == b'}' {
                    sort_members(&mut out, start, &mut members[first..], &mut scratch);
                    members.truncate(first);
                }
                out.push(byte);
            }
            b':' => members.push(Member {
                start: string_start,
                name_end: out.len(),
                end: 0,
            }),
            b'"' => {
                let (token_length, escaped) = string_length(rest);
                length = token_length;
                string_start = out.len();
                if !escaped {
                    push_string(&mut out, &rest[1..length - 1]);
                } else if let Ok(text) = serde_json::from_slice::<String>(&rest[..length]) {
                    push_string(&mut out, text.as_bytes());
                } else {
                    return Ok(None);
                }
            }
            b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
            // A number, `true`, `false` or `null`, which is copied as it was written.
            _ => {
                length = rest
                    .iter()
                    .position(|byte| b",]} \t\r\n".contains(byte))
                    .unwrap_or(rest.len());
                out.extend_from_slice(&rest[..length]);
                out.push(b',');
            }
        }
        rest = &rest[length..];
    }
    Ok(Some(out))
}

/// The length of the string token at the start of `json`, and whether it has an escape.
fn string_length(json: &[u8]) -> (usize, bool) {
    let mut index = 1;
    let mut escaped = false;
    while json[index] != b'"' {
        if json[index] == b'\\' {
            escaped = true;
            index += 2;
        } else {
            index += 1;
        }
    }
    (index + 1, escaped)
}

/// Appends a string, terminated by a byte that never occurs in UTF-8.
fn push_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(0xff);
}

fn sort_members(out: &mut Vec<u8>, start: usize, members: &mut [Member], scratch: &mut Vec<u8>) {
    // Each member ends where the next one starts.
    let mut end = out.len();
    for member in members.iter_mut().rev() {
        member.end = end;
        end = member.start;
    }

    let name = |member: &Member| &out[member.start..member.name_end];
    if out.len() - start <= INLINE_BYTES && members.is_sorted_by_key(name) {
        return;
    }
    // The sort is stable, so members with the same name keep their order.
    members.sort_by_key(name);
    scratch.clear();
    for member in members {
        scratch.extend_from_slice(&out[member.start..member.end]);
    }

    out.truncate(start);
    if scratch.len() <= INLINE_BYTES {
        out.extend_from_slice(scratch);
    } else {
        out.push(b'#');
        out.extend_from_slice(blake3::hash(scratch).as_bytes());
    }
}
