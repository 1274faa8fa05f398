//! Putting the lines of the gateway's access log in the order in which their requests began. The gateway writes
//! each line when its request has ended.

use std::collections::BTreeMap;
use std::time::Duration;

use catraca_http::Timestamp;
use catraca_http::simulation::LoggedRequest;

/// The bounds of the reorder buffer. A request that ran longer than `LONGEST_WAIT`, or overlapped more than
/// `MAX_WAITING` others, counts as out of order.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const MAX_WAITING: usize = 100_000;

#[derive(Default)]
pub struct StartOrder {
    /// The buffered requests, ordered by start time and then by line number.
    waiting: BTreeMap<(Timestamp, u64), Box<LoggedRequest>>,
}

impl StartOrder {
    pub fn push(&mut self, at: Timestamp, line_number: u64, request: LoggedRequest) {
        self.waiting.insert((at, line_number), Box::new(request));
    }

    /// Removes the earliest request, once no later line is expected to have started before it.
    pub fn pop_ready(&mut self) -> Option<(Timestamp, LoggedRequest)> {
        let ((first, _), _) = self.waiting.first_key_value()?;
        let ((last, _), _) = self.waiting.last_key_value()?;
        let is_ready = self.waiting.len() > MAX_WAITING || last.since(*first) > LONGEST_WAIT;
        is_ready.then(|| self.pop()).flatten()
    }

    pub fn pop(&mut self) -> Option<(Timestamp, LoggedRequest)> {
        self.waiting
            .pop_first()
            .map(|((at, _), request)| (at, *request))
    }
}
