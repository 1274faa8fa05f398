//! Hides a stream's usage event from a caller who did not ask for it. Such a client may break on that event's empty
//! `choices`.

use serde_json::Value;

use super::events::{Line, Piece, data_of};

/// A usage event is small, so an event larger than this is forwarded without buffering.
const MAX_HELD_BYTES: usize = 64 << 10;

/// Filters out usage events. Each event is buffered only until its JSON is complete.
#[derive(Default)]
pub struct UsageEventFilter {
    held: Vec<u8>,
    passed: Vec<u8>,
    /// Whether the previous bytes were forwarded, buffered or hidden.
    last: Route,
    event: Event,
    has_passed_data: bool,
}

/// The state of the current event, since the last empty line.
#[derive(Default)]
struct Event {
    is_too_large: bool,
    has_hidden_data: bool,
    has_passed_data: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Route {
    #[default]
    Pass,
    Hold,
    Hide,
}

/// What the current event's JSON has contained so far.
#[derive(Clone, Copy, PartialEq)]
pub enum Json {
    Unfinished,
    WithUsage,
    WithoutUsage,
}

impl UsageEventFilter {
    pub fn push(&mut self, piece: Piece, bytes: &[u8], json: Json) {
        self.event.is_too_large |=
            !self.is_passing(piece) && self.held.len() + bytes.len() > MAX_HELD_BYTES;
        self.last = match piece {
            Piece::LineFeed if self.last != Route::Hold => self.last,
            Piece::End(Line::Empty) => self.end_event(),
            Piece::End(Line::Data) if json != Json::Unfinished => self.end_data(json),
            _ if self.is_passing(piece) => Route::Pass,
            _ => Route::Hold,
        };
        match self.last {
            Route::Pass => {
                self.passed.append(&mut self.held);
                self.passed.extend_from_slice(bytes);
            }
            Route::Hold => self.held.extend_from_slice(bytes),
            Route::Hide => self.held.clear(),
        }
    }

    /// Takes the bytes that are ready to forward to the caller.
    pub fn take_passed(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.passed)
    }

    /// Returns the remaining bytes at the end of the body, whose last line may be unterminated.
    pub fn finish(&mut self, json: Json) -> Vec<u8> {
        self.push(Piece::End(Line::Data), &[], json);
        self.passed.append(&mut self.held);
        self.take_passed()
    }

    fn is_passing(&self, piece: Piece) -> bool {
        let is_comment = matches!(
            piece,
            Piece::Text(Line::Comment) | Piece::End(Line::Comment)
        );
        self.event.is_too_large || is_comment && self.held.is_empty()
    }

    fn end_data(&mut self, json: Json) -> Route {
        let is_too_large = std::mem::take(&mut self.event.is_too_large);
        if json == Json::WithUsage && !is_too_large && self.holds_only_usage() {
            self.event.has_hidden_data = true;
            return Route::Hide;
        }
        (self.has_passed_data, self.event.has_passed_data) = (true, true);
        Route::Pass
    }

    fn end_event(&mut self) -> Route {
        let event = std::mem::take(&mut self.event);
        let is_hidden = event.has_hidden_data && !event.has_passed_data && !event.is_too_large;
        if is_hidden { Route::Hide } else { Route::Pass }
    }

    /// Whether the buffered event carries only usage. Such an event has no `choices`, an empty list, or an empty
    /// choice. Some servers add usage to every event, and then the first event must be kept for its `role`.
    fn holds_only_usage(&self) -> bool {
        let Ok(event) = serde_json::from_slice::<Value>(&data_of(&self.held)) else {
            return false;
        };
        let choices = &event["choices"];
        let gives_role = !self.has_passed_data && choices[0]["delta"]["role"].is_string();
        is_blank(choices) && is_blank(&event["error"]) && !gives_role
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(members) => members
            .iter()
            .all(|(name, value)| name == "index" || name == "role" || is_blank(value)),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
